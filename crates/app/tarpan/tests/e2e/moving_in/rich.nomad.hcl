# Much of what Nomad fills in or adds constraints for when it stores a job. No node has its datacenter.
job "rich" {
  datacenters = ["nowhere"]

  ui {
    description = "Many features"
  }

  spread {
    attribute = "${node.datacenter}"
  }

  group "web" {
    count = 2

    network {
      mode = "bridge"
      port "http" { to = 80 }
    }

    update {
      canary      = 1
      auto_revert = true
    }

    scaling {
      min = 1
      max = 5
    }

    disconnect {
      lost_after = "1h"
    }

    volume "data" {
      type   = "host"
      source = "data"
    }

    service {
      name = "web"
      port = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "5s"
        timeout  = "1s"

        check_restart {
          limit = 3
        }
      }
    }

    task "server" {
      driver      = "docker"
      kill_signal = "SIGINT"

      config {
        image = "web:1"
        ports = ["http"]

        labels {
          team = "shop"
        }
      }

      identity {
        env = true
      }

      volume_mount {
        volume      = "data"
        destination = "/data"
      }

      template {
        data          = "{{ env \"NOMAD_ALLOC_ID\" }}"
        destination   = "local/id"
        change_mode   = "signal"
        change_signal = "SIGHUP"
      }
    }
  }

  group "worker" {
    network {
      port "stats" {}
    }

    task "work" {
      driver = "exec"

      config {
        command = "/bin/true"
      }

      service {
        name     = "worker"
        provider = "nomad"
        port     = "stats"

        check {
          type     = "tcp"
          interval = "5s"
          timeout  = "1s"
        }
      }

      action "hello" {
        command = "/bin/echo"
      }
    }
  }
}
