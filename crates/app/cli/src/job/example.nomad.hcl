# Try it by itself:   tarpan up example.nomad.hcl
# Or in a cluster:    tarpan job run example.nomad.hcl

# Change it without editing the file: -var greeting=Hi
variable "greeting" {
  type    = string
  default = "Hello"
}

job "example" {
  # A service runs until it is stopped, and a batch job until it is done.
  type = "service"

  # A new version replaces one allocation at a time. If it does not stay up, the last good one comes back.
  update {
    max_parallel     = 1
    min_healthy_time = "1s"
    auto_revert      = true
  }

  # The tasks of a group run side by side on one node. Each copy of the group is an allocation.
  group "app" {
    count = 1

    task "greeter" {
      # raw_exec starts a plain process, and is on in 'tarpan up' and 'tarpan agent -dev'.
      # On other agents, switch it on in their config, or use exec or docker.
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do echo \"$GREETING from $NOMAD_ALLOC_NAME\"; sleep 5; done"]
      }

      env {
        GREETING = var.greeting
      }

      # What the task needs, in MHz and MB. It is placed on a node that has this much free.
      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
