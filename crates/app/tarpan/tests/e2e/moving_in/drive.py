"""Uses python-nomad as a deployment script would. The argument is the agent's host:port."""

import sys
import time

import nomad
from nomad.api.exceptions import URLNotFoundNomadException, VariableConflict

JOB = """
job "web" {
  group "main" {
    update {
      canary           = 1
      min_healthy_time = "1ms"
    }
    task "main" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "echo $WORD | tee local/word; exec sleep 600"]
      }
      env {
        WORD = "one"
      }
    }
  }
}
"""


def wait_for(what, probe):
    deadline = time.monotonic() + 45
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited in vain for: {what}"
        time.sleep(0.05)
    return found


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


def deployed(version):
    deployment = n.job.get_deployment("web")
    return deployment and (deployment["JobVersion"], deployment["Status"]) == (version, "successful")


address = f"http://{sys.argv[1]}"
nomad.Nomad(address=address, timeout=45).namespace.create_namespace({"Name": "shop"})
n = nomad.Nomad(address=address, namespace="shop", timeout=45)
assert n.status.leader.get_leader() in n.status.peers.get_peers()
assert n.regions.get_regions() == ["global"]
[node] = n.nodes.get_nodes()
assert n.agent.get_agent()["stats"]["client"]["node_id"] == node["ID"]

job = n.jobs.parse(JOB)
assert n.validate.validate_job({"Job": job}).json()["Error"] == ""
assert n.job.plan_job("web", {"Job": job}, diff=True)["Diff"]["Type"] == "Added"
assert raises(URLNotFoundNomadException, lambda: n.job.get_job("web"))
written = n.job.register_job("web", {"Job": job})
wait_for("the first deployment", lambda: deployed(0))
assert "web" in n.jobs and n.job["web"]["Namespace"] == "shop"
assert n.evaluation.get_evaluation(written["EvalID"])["Status"] == "complete"
assert n.job.get_summary("web")["Summary"]["main"]["Running"] == 1
assert n.search.search(node["ID"][:8], "nodes")["Matches"]["nodes"] == [node["ID"]]

[alloc] = n.job.get_allocations("web")
assert n.allocation.get_allocation(alloc["ID"])["NodeID"] == node["ID"]
wait_for("its output", lambda: n.client.stream_logs.stream(alloc["ID"], "main", "stdout", plain=True) == "one\n")
wait_for("its file", lambda: n.client.cat.read_file(alloc["ID"], "main/local/word") == "one\n")
assert "main" in n.client.allocation.read_allocation_stats(alloc["ID"])["Tasks"]

thread, stop, events = n.event.stream.get_stream(index=written["Index"], topic={"Job": "web"}, namespace="shop")
thread.daemon = True
thread.start()
assert events.get(timeout=45)["Events"][0]["Type"] == "JobRegistered"
stop.set()

job["TaskGroups"][0]["Tasks"][0]["Env"]["WORD"] = "two"
n.jobs.register_job({"Job": job})
canary = lambda it: it["JobVersion"] == 1 and it["TaskGroups"]["main"]["HealthyAllocs"] == 1 and it
n.deployment.promote_deployment_all(wait_for("a healthy canary", lambda: canary(n.job.get_deployment("web")))["ID"])
wait_for("the second deployment", lambda: deployed(1))
n.job.revert_job("web", 0)
assert [it["Version"] for it in n.job.get_versions("web")["Versions"]] == [2, 1, 0]

n.variable.create_variable("app/key", {"Items": {"word": "secret"}}, namespace="shop")
assert n.variable.get_variable("app/key", namespace="shop")["Items"] == {"word": "secret"}
assert raises(VariableConflict, lambda: n.variable.create_variable("app/key", {"Items": {"a": "b"}}, "shop", cas=1))
n.variable.delete_variable("app/key", namespace="shop")
assert n.variables.get_variables(namespace="shop") == []

n.node.eligible_node(node["ID"], ineligible=True)
assert n.node.get_node(node["ID"])["SchedulingEligibility"] == "ineligible"
n.job.deregister_job("web", purge=True)
assert "web" not in n.jobs
print("all held")
