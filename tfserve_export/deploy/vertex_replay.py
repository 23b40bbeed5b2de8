"""Get the sample request answered by one of the models that share an endpoint, and judge the reply."""

import time
from pathlib import Path
from typing import Any

from google.api_core import exceptions
from google.cloud import aiplatform_v1
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Value

from tfserve_export.artefacts.savedmodel.sample import judge_reply, read_sample_request
from tfserve_export.core.findings import Finding, error
from tfserve_export.deploy import vertex_api

TRIAL_PERCENT = 10
ATTEMPTS = 200  # all miss a tenth of the traffic less than once in a billion times
PAUSE_SECONDS = 0.5  # also gives a new split time to take effect
_TOTAL_SECONDS = 600


def replay(client: Any, endpoint: str, deployed_id: str, folder: Path) -> Finding:
    """A request cannot choose its model, but a reply names it. A refusal does not, so it may be an earlier model's."""
    request = aiplatform_v1.PredictRequest(endpoint=endpoint)
    instances = read_sample_request(folder)["instances"]
    aiplatform_v1.PredictRequest.pb(request).instances.extend(ParseDict(each, Value()) for each in instances)
    deadline = time.monotonic() + _TOTAL_SECONDS
    refusal: Exception | None = None
    for _ in range(ATTEMPTS):
        try:
            reply = client.predict(request, timeout=vertex_api.CALL_SECONDS)
        except (exceptions.Unauthorized, exceptions.Forbidden):
            raise
        except (exceptions.GoogleAPICallError, *vertex_api.TRANSIENT) as cause:
            refusal = cause
        else:
            if reply.deployed_model_id == deployed_id:
                predictions = aiplatform_v1.PredictResponse.pb(reply).predictions
                return judge_reply(folder, [MessageToDict(each) for each in predictions])
        if time.monotonic() > deadline:
            break
        time.sleep(PAUSE_SECONDS)
    found = f"The last error was: {refusal}" if refusal else "Other models gave every reply."
    return error(
        "replay.no-answer", f"The new model never answered the sample request. {found}", "See the endpoint's logs."
    )
