# @package _global_
# A classifier that was trained behind scikit-learn's transformers: a table's raw columns in, the best class out.
#
#   tfserve-export +recipe=table_classifier source=model.keras
defaults:
  - override /input: dense
  - override /output: top_k

input:
  transform: transform.joblib # the fitted ColumnTransformer, Pipeline or scaler

output:
  k: 1

labels:
  file: labels.joblib # the fitted LabelEncoder
