"""As much of Cloud Storage and Vertex AI as a deployment touches, on loopback. It serves the files that it was sent.

Its rules are those in the docstrings of `google.cloud.aiplatform_v1.types`, whose message is named beside each.
"""

import base64
import hashlib
import json
import re
import shlex
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.data import predict_json

PARENT = "projects/123/locations/r"  # the service answers with the project's number, not its ID
IMAGE = re.compile(r"[a-z0-9.-]+(/[a-z0-9._-]+)+(:[\w.-]+)?(@sha256:\w+)?")

# Faults, besides an HTTP status: the connection drops before or after the call takes effect, or no reply comes.
DROPPED, REPLY_LOST, SILENT = "dropped", "reply lost", "silent"


class Refusal(Exception):
    pass


def require(condition, message, status=400):
    if not condition:
        raise Refusal(status, message)


class Google:
    def __init__(self, storage):
        self.storage, self.url, self.dedicated_host = storage, None, None
        self.objects, self.models, self.endpoints, self.operations, self.sessions = {}, {}, {}, {}, []
        self.uploads, self.calls, self.splits = [], [], []  # what took effect, in order
        self.faults = defaultdict(list)  # for each call, what its next attempts meet; None lets one through
        self.failing = None  # the call whose operation ends in an error
        self.polls_needed = 0
        self.distort = lambda deployed_id, predictions: predictions
        self._ids, self._turns, self._answers = count(11), count(), {}

    def route(self, method, path, query, body, headers):
        """The call's name, and a function that carries it out."""
        if path.startswith("/upload/"):
            return "store", lambda: self.store(query, body, headers)
        if path.startswith("/session/"):
            return "chunk", lambda: self.chunk(int(path.rpartition("/")[2]), body, headers)
        if path.startswith("/storage/"):
            name = path.partition("/o/")[2]
            return ("stat", lambda: self.found(self.objects, name)) if name else ("bucket", dict)
        path, _, verb = re.sub(r"/v1/projects/[^/]+/locations/[^/]+", PARENT, path).partition(":")
        request = json.loads(body or "{}")
        match method, path.split("/")[4:], verb:
            case "GET", [_, _, "operations", _], "":
                return "poll", lambda: self.poll(path)
            case "GET", [_, _, "operations"], "":
                return "operations", lambda: self.list_operations(path, int(query.get("pageToken", 0)))
            case "POST", ["models"], "upload":
                return "upload", lambda: self.upload_model(request)
            case "GET", ["models", _], "":
                return "model", lambda: self.found(self.models, path) | {"deployedModels": self.uses(path)}
            case "GET", ["endpoints"], "":
                return "list", lambda: {"endpoints": list(self.endpoints.values())}
            case "POST", ["endpoints"], "":
                return "create", lambda: self.create_endpoint(request, query.get("endpointId"))
            case "GET", ["endpoints", _], "":
                return "endpoint", lambda: self.found(self.endpoints, path)
            case "PATCH", ["endpoints", _], "" if query["updateMask"] == "trafficSplit":
                return "update", lambda: self.set_split(self.endpoints[path], request.get("trafficSplit", {}))
            case "POST", ["endpoints", _], "deployModel":
                return "deploy", lambda: self.deploy(self.found(self.endpoints, path), request)
            case "POST", ["endpoints", _], "predict":
                return "predict", lambda: self.predict(self.found(self.endpoints, path), body, headers["Host"])
        return "unknown", lambda: require(False, f"No such call: {method} {path}", 404)

    def found(self, things, name):
        require(name in things, f"{name} is not found.", 404)
        return things[name]

    def store(self, query, body, headers):
        if query["uploadType"] == "resumable":
            self.sessions.append({"name": json.loads(body)["name"], "query": query, "content": b""})
            return 200, {"Location": f"{self.url}/session/{len(self.sessions) - 1}"}, {}
        boundary = body.partition(b"\r\n")[0]
        metadata, content = (part.partition(b"\r\n\r\n")[2].removesuffix(b"\r\n") for part in body.split(boundary)[1:3])
        return self.write(json.loads(metadata)["name"], content, query)

    def chunk(self, number, body, headers):
        session = self.sessions[number]
        start, total = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers["Content-Range"]).groups()
        session["content"] = session["content"][: int(start)] + body
        if len(session["content"]) < int(total):
            return 308, {"Range": f"bytes=0-{len(session['content']) - 1}"}, {}
        return self.write(session["name"], session["content"], session["query"])

    def write(self, name, content, query):
        generation = self.objects.get(name, {}).get("generation", "0")
        require(query.get("ifGenerationMatch", generation) == generation, "Precondition failed.", 412)
        self.uploads.append(name)
        (self.storage / name).parent.mkdir(parents=True, exist_ok=True)
        (self.storage / name).write_bytes(content)
        sums = {"crc32c": google_crc32c.Checksum(content), "md5Hash": hashlib.md5(content)}
        self.objects[name] = {"name": name, "generation": str(next(self._ids))} | {
            key: base64.b64encode(each.digest()).decode() for key, each in sums.items()
        }
        return self.objects[name]

    def upload_model(self, request):
        model, model_id = request["model"], request.get("modelId")
        require(len(model["displayName"]) <= 128, "The display name is too long.")  # Model
        require(not model_id or re.fullmatch(r"[a-z_][a-z0-9_-]{,62}", model_id), "Bad ID.")  # UploadModelRequest
        require(IMAGE.fullmatch(model["containerSpec"]["imageUri"]), "Invalid image URI.")
        name = f"{PARENT}/models/{model_id or next(self._ids)}"
        require(name not in self.models, "The model already exists.", 409)
        return self.start("upload", name, lambda: self.models.update({name: model | {"name": name}}))

    def uses(self, model):
        return [
            {"endpoint": name, "deployedModelId": each["id"]}
            for name, endpoint in self.endpoints.items()
            for each in endpoint["deployedModels"]
            if each["model"] == model
        ]

    def create_endpoint(self, request, endpoint_id):
        require(len(request["displayName"]) <= 128, "The display name is too long.")  # Endpoint
        valid = r"[1-9][0-9]{,8}|[a-z]([a-z0-9-]{,61}[a-z0-9])?"  # CreateEndpointRequest
        require(not endpoint_id or re.fullmatch(valid, endpoint_id), "Bad ID.")
        name = f"{PARENT}/endpoints/{endpoint_id or next(self._ids)}"
        require(name not in self.endpoints, "The endpoint already exists.", 409)
        endpoint = request | {"name": name, "deployedModels": [], "trafficSplit": {}}
        return self.start("create", name, lambda: self.endpoints.update({name: endpoint}))

    def deploy(self, endpoint, request):
        """No source says that an ID in use is refused, so a repeated request deploys twice here."""
        deployed = {"id": str(next(self._ids))} | request["deployedModel"]
        require(re.fullmatch(r"[0-9]{1,10}", deployed["id"]), "Bad ID.")  # DeployedModel
        self.found(self.models, deployed["model"])

        def finish():
            endpoint["deployedModels"].append(deployed)
            if split := request.get("trafficSplit"):  # DeployModelRequest
                self.set_split(endpoint, {deployed["id"] if key == "0" else key: split[key] for key in split})

        return self.start("deploy", endpoint["name"], finish)

    def set_split(self, endpoint, split):
        require(not split or sum(split.values()) == 100, "The split must add up to 100.")  # Endpoint
        require(set(split) <= {each["id"] for each in endpoint["deployedModels"]}, "No such deployed model.")
        endpoint["trafficSplit"] = split
        self.splits.append(split)
        return endpoint

    def undeploy(self, endpoint, deployed_id, split):
        """UndeployModelRequest."""
        rest = [each for each in endpoint["deployedModels"] if each["id"] != deployed_id]
        require(rest != endpoint["deployedModels"], "No such deployed model.", 404)
        split = (split or endpoint["trafficSplit"]) if rest else {}
        require(not split.get(deployed_id), "The deployed model has traffic.")
        endpoint["deployedModels"] = rest
        self.set_split(endpoint, {key: share for key, share in split.items() if key != deployed_id})

    def start(self, call, owner, finish):
        name = f"{owner}/operations/{next(self._ids)}"
        polls = self.polls_needed if call == "deploy" else 0
        self.operations[name] = {"call": call, "finish": finish, "polls": polls, "shown": {"name": name}}
        return {"name": name}

    def poll(self, name):
        operation = self.found(self.operations, name)
        operation["polls"] -= 1
        if operation["polls"] < 0 and not operation["shown"].get("done"):
            operation["shown"]["done"] = True
            if operation["call"] == self.failing:
                operation["shown"]["error"] = {"code": 8, "message": "Quota exceeded"}
            else:
                operation["finish"]()
        return operation["shown"]

    def list_operations(self, path, page):
        """One to a page."""
        shown = [each["shown"] for name, each in self.operations.items() if name.startswith(f"{path}/")]
        require(shown or path.removesuffix("/operations") in self.models | self.endpoints, "Not found.", 404)
        return {"operations": shown[page : page + 1]} | ({"nextPageToken": str(page + 1)} if shown[page + 1 :] else {})

    def predict(self, endpoint, body, host):
        dedicated = endpoint.get("dedicatedEndpointEnabled", False)
        require(dedicated == (host == self.dedicated_host), "This endpoint is not served on this host.")  # Endpoint
        require(endpoint["trafficSplit"], "The endpoint accepts no traffic.")
        # Every hundred requests follow the split exactly.
        slots = [key for key, share in endpoint["trafficSplit"].items() for _ in range(share)]
        deployed_id = slots[next(self._turns) * 37 % 100]
        model = next(each["model"] for each in endpoint["deployedModels"] if each["id"] == deployed_id)
        if (model, body) not in self._answers:
            self._answers[model, body] = self.answer(self.models[model], body)
        return {"predictions": self.distort(deployed_id, self._answers[model, body]), "deployedModelId": deployed_id}

    def answer(self, registered, body):
        # The SDK sends every number as a double.
        request = json.loads(
            body, parse_float=lambda text: int(number) if (number := float(text)).is_integer() else number
        )
        with LoadedModel.load(self.storage / registered["artifactUri"].split("/", 3)[3]) as model:
            feeds = predict_json.read_predict(request, model.signatures["serving_default"].inputs).feeds
            return predict_json.write_predict(model.run(feeds), by_row=True)["predictions"]

    def run(self, line):
        """Carries out a printed command, or refuses it as the service would."""
        for command in line.split(" && "):
            words = shlex.split(command)
            flags = dict(word.partition("=")[::2] for word in words if word.startswith("--"))
            pairs = (each.split("=") for each in flags.get("--traffic-split", "").split(",") if each)
            split = {key: int(share) for key, share in pairs}
            match words:
                case ["gcloud", "ai", "endpoints", "undeploy-model", name, *_]:
                    self.undeploy(self.endpoints[name], flags["--deployed-model-id"], split)
                case ["gcloud", "ai", "endpoints", "update", name, *_] if split or "--clear-traffic-split" in flags:
                    self.set_split(self.endpoints[name], split)
                case ["gcloud", "ai", "endpoints", "delete", name, *_]:
                    require(not self.endpoints[name]["deployedModels"], "The endpoint has deployed models.")
                    del self.endpoints[name]
                case ["gcloud", "ai", "models", "delete", name, *_]:
                    require(not self.uses(name), "The model is deployed.")  # ModelServiceClient.delete_model
                    del self.models[name]
                case ["gcloud", "storage", "rm", "--recursive", uri]:
                    prefix = uri.split("/", 3)[3] + "/"
                    self.objects = {name: each for name, each in self.objects.items() if not name.startswith(prefix)}
                case _:
                    require(False, f"Unknown command: {command}")


@contextmanager
def stand_in(storage):
    google, closing = Google(storage), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path)
            call, carry_out = google.route(
                self.command, unquote(url.path), dict(parse_qsl(url.query)), body, self.headers
            )
            fault = google.faults[call].pop(0) if google.faults[call] else None
            if fault == SILENT:
                closing.wait()
            if fault in (DROPPED, SILENT):
                return
            try:
                require(not isinstance(fault, int), "A fault that the test asked for.", fault)
                reply = carry_out()
                google.calls.append(call)
            except Refusal as refusal:
                status, message = refusal.args
                reply = status, {}, {"error": {"code": status, "message": message}}
            if fault != REPLY_LOST:
                self.reply(*reply if isinstance(reply, tuple) else (200, {}, reply))

        def reply(self, status, headers, document):
            data = json.dumps(document).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(data))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = do_PUT = do_PATCH = respond

        def log_message(self, *_):
            pass

    with ExitStack() as stack:
        shared, dedicated = (stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) for _ in range(2))
        google.url = f"http://127.0.0.1:{shared.server_port}"
        google.dedicated_host = f"127.0.0.1:{dedicated.server_port}"
        for server in (shared, dedicated):
            threading.Thread(target=server.serve_forever, args=(0.02,)).start()
            stack.callback(server.shutdown)
        stack.callback(closing.set)
        yield google
