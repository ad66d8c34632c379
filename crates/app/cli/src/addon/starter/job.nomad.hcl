job "MODULE_NAME" {
  group "main" {
    count = values.MODULE_KEY.replicas

    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"$GREETING\"; exec sleep infinity"]
      }

      env {
        GREETING = values.MODULE_KEY.greeting
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
