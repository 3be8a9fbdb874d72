from apeportal.web import features
from apeportal.workspaces.actors import READERS, Role


class RuntimeConfig(features.PortalAppConfig):
    name = "evidence.runtime"
    links = (
        features.Link("Evidence", 25, "Executions", "executions", READERS),
        features.Link("Settings", 45, "Runtimes", "runtimes", (Role.ADMIN,)),
    )
    schedule = {"evidence.runtime.replays.time_out_overdue": 15}
    housekeeping = {
        "evidence.runtime.executions.finish_leftovers": 300,
        "evidence.runtime.telemetry.sealing.seal_due": 5,
        "evidence.runtime.telemetry.sealing.forget_old_traces": 3600,
    }
