"""scikit-learn's fitted transformers as ops on whole batches. scikit-learn itself is their reference."""
