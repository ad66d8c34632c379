# Traefik in front of the services of its environment. It needs `traefik` on the PATH, and neither root nor Docker:
#
#   tarpan up examples/traefik.nomad.hcl YOUR_JOB
#
# It asks the API for them through the task's own socket, with the task's own token. A service says in its tags which
# requests it takes, such as "traefik.http.routers.web.rule=PathPrefix(`/`)".

variable "port" {
  type    = number
  default = 8080
}

variable "program" {
  type    = string
  default = "traefik"
}

job "traefik" {
  group "proxy" {
    network {
      port "http" {
        static = var.port
      }
    }

    task "traefik" {
      driver = "raw_exec"

      # Traefik takes the token from NOMAD_TOKEN.
      identity {
        env = true
      }

      config {
        command = var.program
        args = [
          "--entrypoints.web.address=${NOMAD_ADDR_http}",
          "--providers.nomad.endpoint.address=${NOMAD_UNIX_ADDR}",
          "--providers.nomad.namespaces=${NOMAD_NAMESPACE}",
          "--providers.nomad.refreshinterval=2s",
          "--global.checknewversion=false",
          "--global.sendanonymoususage=false",
        ]
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
