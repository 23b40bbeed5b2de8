"""Carry out a deployment. Each step looks for its result first, so a second run resumes the first."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError

from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed, InputError
from tfserve_export.core.findings import Finding, warning
from tfserve_export.deploy.vertex_api import VertexApi
from tfserve_export.deploy.vertex_plan import DeploymentPlan
from tfserve_export.deploy.vertex_replay import TRIAL_PERCENT, replay
from tfserve_export.deploy.vertex_traffic import Split, as_flag, scaled, without

_STOPS = (GoogleAPIError, GoogleAuthError, OSError, InputError, KeyboardInterrupt)
_HOURLY = "COSTS MONEY by the hour"


@dataclass(frozen=True)
class Resource:
    what: str
    cost: str
    remove: str  # a command

    def __str__(self) -> str:
        return f"{self.what} ({self.cost})\n      {self.remove}"


@dataclass
class Deployment:
    plan: DeploymentPlan
    progress: Callable[[str], None]
    timeout_seconds: float
    stand_in: str | None = None  # a loopback URL that takes the place of Google's services
    created: list[Resource] = field(default_factory=list)  # by this run, or by the one that it resumes
    displaced: list[Resource] = field(default_factory=list)  # earlier models on the endpoint, now without traffic
    endpoint: str = ""
    earlier_split: Split = field(default_factory=dict)
    _traffic_note: str = ""

    def run(self) -> Finding:
        """Returns the verdict on the new model's reply. Every failure says what it leaves behind."""
        self._api = VertexApi(self.plan, self.progress, self.timeout_seconds, self.stand_in)
        try:
            endpoint = self._find_endpoint()
            if endpoint is not None:
                self._require_reachable(endpoint)
            self._upload()
            model = self._register()
            endpoint = self._deploy(model, endpoint or self._create_endpoint(), is_new=endpoint is None)
            verdict = self._try_out(endpoint)
        except _STOPS as cause:
            stopped = f"The deployment stopped: {str(cause) or 'interrupted'}"
            raise InputError(f"{stopped}\nRun the same command to resume.\n\n{self._left_behind()}") from cause
        if verdict.level == "error":
            raise CheckFailed([replace(verdict, remedy=f"\n\n{self._left_behind()}")])
        return verdict

    def _find_endpoint(self) -> Any:
        name = self.plan.endpoint_name
        request = {
            "parent": self.plan.parent,
            "filter": f"display_name={json.dumps(name, ensure_ascii=False)}",
            "order_by": "create_time desc",
        }

        def newest(timeout: float) -> Any:
            listed = self._api.endpoints.list_endpoints(request, timeout=timeout)
            return next((each for each in listed if each.display_name == name), None)

        found = self._api.call(newest)
        return found and self._api.call(self._api.endpoints.get_endpoint, name=found.name)

    def _require_reachable(self, endpoint: Any) -> None:
        if endpoint.network or endpoint.private_service_connect_config.enable_private_service_connect:
            raise InputError(
                f"{endpoint.name} is a private endpoint, so the sample request could not be replayed there. "
                "Name a public one with --endpoint, or use the commands of --dry-run."
            )
        self._api.predictions(endpoint)

    def _upload(self) -> None:
        plan = self.plan
        for number, file in enumerate(plan.files, 1):
            self.progress(f"Uploading {file.name} ({number} of {len(plan.files)})")
            self._api.upload(file)
            if number == 1:
                remove = shlex.join(["gcloud", "storage", "rm", "--recursive", plan.artifact_uri])
                self.created.append(Resource(f"files in {plan.artifact_uri}", "billed for storage", remove))

    def _register(self) -> Any:
        plan, models = self.plan, self._api.models
        name = f"{plan.parent}/models/{plan.model_id}"
        wanted = {
            "display_name": plan.display_name,
            "artifact_uri": plan.artifact_uri,
            "container_spec": plan.container,
        }
        start = partial(models.upload_model, {"parent": plan.parent, "model_id": plan.model_id, "model": wanted})
        find = partial(self._api.get, models.get_model, name)
        model = self._api.create_once("Registering the model", name, find, start)
        self.created.append(Resource(f"model {model.name}", "free", plan.gcloud("models", "delete", model.name)))
        return model

    def _create_endpoint(self) -> Any:
        plan, endpoints = self.plan, self._api.endpoints
        wanted = {"display_name": plan.endpoint_name}
        attempts = count()
        while True:
            endpoint_id = plan.endpoint_id(next(attempts))
            name = f"{plan.parent}/endpoints/{endpoint_id}"
            start = partial(endpoints.create_endpoint, parent=plan.parent, endpoint=wanted, endpoint_id=endpoint_id)
            find = partial(self._api.get, endpoints.get_endpoint, name)
            endpoint = self._api.create_once("Creating the endpoint", name, find, start)
            if endpoint.display_name == plan.endpoint_name:  # else it was renamed, and has another purpose now
                return endpoint

    def _deploy(self, model: Any, endpoint: Any, *, is_new: bool) -> Any:
        """Deploy without traffic, so that an operation which outlives this run changes no one's answers."""
        plan, endpoints = self.plan, self._api.endpoints
        self.endpoint = endpoint.name
        uses = {(each.endpoint, each.deployed_model_id) for each in model.deployed_models}
        if uses - {(endpoint.name, plan.deployed_id)}:
            self.created.clear()  # another deployment needs the model and its files
        only_ours = all(each.id == plan.deployed_id for each in endpoint.deployed_models)
        if only_ours and (is_new or endpoint.name.endswith(f"/{plan.endpoint_id(0)}")):
            remove = plan.gcloud("endpoints", "delete", endpoint.name)
            self.created.append(Resource(f"endpoint {endpoint.name}", "free while empty", remove))
        resources = {"machine_spec": {"machine_type": plan.machine_type}, "min_replica_count": plan.replicas}
        wanted = {
            "id": plan.deployed_id,
            "model": model.name,
            "display_name": plan.display_name,
            "dedicated_resources": resources,
        }

        def find() -> Any:
            now = self._api.call(endpoints.get_endpoint, name=self.endpoint)
            return now if any(each.id == plan.deployed_id for each in now.deployed_models) else None

        start = partial(endpoints.deploy_model, endpoint=self.endpoint, deployed_model=wanted)
        return self._api.create_once("Deploying, which can take 20 minutes", self.endpoint, find, start)

    def _try_out(self, endpoint: Any) -> Finding:
        """The new model gets all the traffic once it has answered rightly with a little of it."""
        new, found = self.plan.deployed_id, dict(endpoint.traffic_split)
        self.earlier_split = without(found, new)
        others = [each for each in endpoint.deployed_models if each.id != new]
        has_traffic, promoted = True, False
        try:
            verdict = self._replay(endpoint)
            if verdict.level != "error":
                self._set_split({new: 100})
                promoted = True
                self.displaced = [self._displaced(each) for each in others]
            return verdict
        finally:
            if not promoted:
                # Where no other model had traffic, what was found is an empty split or this model's earlier success.
                restored = self.earlier_split or found
                has_traffic = not self._restore(restored) or bool(restored.get(new))
            self.created.append(self._new_model(has_traffic=has_traffic, alone=not others))

    def _replay(self, endpoint: Any) -> Finding:
        new, folder = self.plan.deployed_id, self.plan.folder
        if not (folder / layout.SAMPLE_REQUEST).is_file():
            message = "The version has no sample request, so it took the traffic without being asked."
            return warning("replay.no-sample", message, "Export it with tfserve-export.")
        self.progress("Replaying the sample request")
        rest = scaled(self.earlier_split, 100 - TRIAL_PERCENT)
        self._set_split(rest | {new: 100 - sum(rest.values())})
        return replay(self._api.predictions(endpoint), self.endpoint, new, folder)

    def _set_split(self, split: Split) -> None:
        self._api.call(
            self._api.endpoints.update_endpoint,
            endpoint={"name": self.endpoint, "traffic_split": split},
            update_mask={"paths": ["traffic_split"]},
        )

    def _restore(self, split: Split) -> bool:
        try:
            self._set_split(split)
        except _STOPS as cause:
            command = self.plan.gcloud("endpoints", "update", self.endpoint, as_flag(split))
            self._traffic_note = (
                f"THE NEW MODEL MAY STILL HAVE TRAFFIC, as the split was not restored: {str(cause) or 'interrupted'}\n"
                f"Restore it with:\n      {command}"
            )
            return False
        shares = ", ".join(f"{share}% to deployed model {key}" for key, share in split.items())
        self._traffic_note = f"The endpoint's traffic was restored: {shares or 'it accepts none'}."
        return True

    def _new_model(self, *, has_traffic: bool, alone: bool) -> Resource:
        """The service undeploys a model that has traffic only if it is the last, or the traffic is sent elsewhere."""
        new = self.plan.deployed_id
        what, remove = f"deployed model {new}", self._undeploy(new)
        if has_traffic and self.earlier_split:
            what += ", whose removal gives the traffic back to the earlier models"
            remove = self._undeploy(new, as_flag(self.earlier_split))
        elif has_traffic and not alone:
            remove = f"{self.plan.gcloud('endpoints', 'update', self.endpoint, as_flag({}))} && {remove}"
        return Resource(what, _HOURLY, remove)

    def _displaced(self, deployed: Any) -> Resource:
        share = self.earlier_split.get(deployed.id, 0)
        what = f"deployed model {deployed.id}, {deployed.display_name}, which had {share}% of the traffic"
        return Resource(what, _HOURLY, self._undeploy(deployed.id))

    def _undeploy(self, deployed_id: str, *flags: str) -> str:
        flags = (f"--deployed-model-id={deployed_id}", *flags)
        return self.plan.gcloud("endpoints", "undeploy-model", self.endpoint, *flags)

    def _left_behind(self) -> str:
        lines = [self._traffic_note] if self._traffic_note else []
        name = self._api.unfinished
        if name:
            # `gcloud ai operations describe` does not take an operation of a model or an endpoint.
            token = '-H "Authorization: Bearer $(gcloud auth print-access-token)"'
            lines += ["An operation may still be running. This shows it:"]
            lines += [f"      curl {token} {shlex.quote(f'{self._api.url}/v1/{name}')}"]
            if self.endpoint:
                lines += [f"The new model has no traffic, but {_HOURLY} once it is deployed. This then removes it:"]
                lines += [f"      {self._undeploy(self.plan.deployed_id)}"]
        if self.created:
            lines += ["Already created, each with the command that removes it, in this order:"]
            lines += [f"  - {each}" for each in reversed(self.created)]
        return "\n".join(lines) or "Nothing was created."
