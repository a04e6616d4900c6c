"""A strict stand-in for an Engram server.

with Engram() as engram:
    engram.remember("shop", "Database", "Orders live in Postgres")
    run_something(env=engram.env)
"""

import json
from pathlib import PurePath

from standins.server import Reply, StandIn


class Engram(StandIn):
    """An `old` server lacks operation ids, resuming and lists. One with a `token` wants it everywhere."""

    def __init__(self, *, old=False, token=None):
        super().__init__()
        self.old = old
        self.token = token
        self.ambiguous = False
        self.observations = []
        self.writes = 0
        self.sessions = {}
        self.ended = set()
        self.operations = {}

    @property
    def env(self):
        return {"ENGRAM_HTTP_URL": self.url}

    def remember(self, project, title, content):
        self.observations.append({"project": project, "type": "decision", "title": title, "content": content})

    def handle(self, request):
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return Reply(401, {"error": "unauthorized"}, {"www-authenticate": "Bearer"})
        routes = {
            ("GET", "/health"): lambda _: Reply(200, {"status": "ok", "service": "engram", "version": "dev"}),
            ("GET", "/project/current"): self._project,
            ("GET", "/context"): self._context,
            ("POST", "/sessions"): self._register,
            ("POST", "/observations"): self._save,
        }
        if not self.old:
            routes["GET", "/observations/save-result"] = self._save_result
            routes["GET", "/observations/recent"] = self._recent
        route = routes.get((request.method, request.path))
        return route(request) if route else Reply(404, b"404 page not found")

    def _project(self, request):
        name = "" if self.ambiguous else PurePath(request.query["cwd"]).name
        return Reply(200, {"project": name, "project_source": "git_root" if name else "ambiguous"})

    def _recent(self, request):
        found = [row for row in reversed(self.observations) if row["project"] == request.query["project"]]
        return Reply(200, json.dumps(found[: int(request.query["limit"])] or None).encode())

    def _context(self, request):
        if "project" not in request.query:
            return Reply(409, {"error": "which project?", "code": "ambiguous_project"})
        found = [row for row in reversed(self.observations) if row["project"] == request.query["project"]]
        if not found:
            return Reply(404, {"error": "no records", "code": "unknown_project", "available_projects": []})
        query = {} if self.old else request.query
        lines = ["## Memory from Previous Sessions", ""]
        if int(query.get("prompts", 0)) >= 0:
            lines += ["### Recent User Prompts", "- an old prompt", ""]
        lines.append("### Recent Observations")
        for row in found[: int(query.get("observations", 20))]:
            content = "" if query.get("compact") == "true" else f": {row['content'][:300]}"
            lines.append(f"- [{row['type']}] **{row['title']}**{content}")
        return Reply(200, {"context": "\n".join(lines)})

    def _register(self, request):
        body = request.json
        if not body.get("id") or not body.get("project"):
            return Reply(400, {"error": "id and project are required"})
        if body.get("ownership_mode", "shared") not in ("shared", "project_owned"):
            return Reply(400, {"error": "bad ownership mode"})
        id = body["id"]
        if id in self.ended:
            if self.old or not body.get("resume"):
                return Reply(409, {"error": "ended", "code": "session_already_ended"})
            id += ":resume:1"
        if self.sessions.setdefault(id, body["project"]) != body["project"]:
            return Reply(409, {"error": "owned by another project", "code": "session_project_conflict"})
        return Reply(201, {"id": id, "status": "created"})

    def _save(self, request):
        body = request.json
        if not all(body.get(name, "").strip() for name in ("session_id", "title", "content", "type")):
            return Reply(400, {"error": "missing field"})
        if self.sessions.get(body["session_id"]) != body.get("project") or body["session_id"] in self.ended:
            return Reply(404, {"error": "session not found"})
        operation = None if self.old else body.get("operation_id")
        if operation in self.operations:
            id, payload = self.operations[operation]
            if payload != body:
                return Reply(409, {"error": "operation id reused"})
            return Reply(201, {"id": id, "status": "saved"})
        self.writes += 1
        topic = body["project"], body.get("topic_key", object())
        self.observations = [
            row for row in self.observations if (row["project"], row.get("topic_key")) != topic
        ]
        self.observations.append(body)
        if operation:
            self.operations[operation] = self.writes, body
        return Reply(201, {"id": self.writes, "status": "saved"})

    def _save_result(self, request):
        if "operation_id" not in request.query:
            return Reply(400, {"error": "operation_id is required"})
        if request.query["operation_id"] not in self.operations:
            return Reply(404, {"error": "not found", "code": "observation_save_result_not_found"})
        return Reply(200, {"id": self.operations[request.query["operation_id"]][0], "status": "committed"})
