# Sets every argument of every block, each to a value of its own. It is not meant to run.
job "label" {
  region      = "r"
  namespace   = "ns"
  name        = "name"
  type        = "batch"
  priority    = "7"
  all_at_once = true
  datacenters = ["a", 2]
  node_pool   = "pool"
  meta        = { "a.b" = 1.10, z = true }

  constraint { distinct_hosts = true }
  constraint {
    distinct_property = meta.rack
    value             = 2
  }
  constraint {
    attribute = "${attr.kernel.name}"
    operator  = "!="
    value     = "x"
  }
  constraint { version = ">= 1" }
  constraint { semver = ">= 2" }
  constraint { regexp = "a.*" }
  constraint { set_contains = "a,b" }
  constraint { is_set = true }
  affinity {
    attribute = "a"
    operator  = ">"
    value     = "b"
    weight    = -20
  }
  affinity { set_contains_any = "a" }
  affinity { set_contains_all = "b" }
  affinity {}
  spread {
    attribute = node.datacenter
    weight    = 9
    target "a" { percent = 60 }
    target b {}
  }
  update {
    stagger           = "1s"
    max_parallel      = 2
    health_check      = "manual"
    min_healthy_time  = "3ms"
    healthy_deadline  = "1.5h"
    progress_deadline = "2h45m"
    canary            = 4
    auto_revert       = true
    auto_promote      = "false"
  }
  multiregion {
    strategy {
      max_parallel = 1
      on_failure   = "fail_all"
    }
    region "west" {
      count       = 2
      datacenters = ["w"]
      node_pool   = "p"
      meta { a = "b" }
    }
  }
  periodic {
    enabled          = false
    cron             = "@daily"
    crons            = ["@hourly"]
    prohibit_overlap = true
    time_zone        = "Asia/Tokyo"
  }
  parameterized {
    payload       = "required"
    meta_required = ["a"]
    meta_optional = []
  }
  reschedule {
    attempts       = 1
    interval       = "2s"
    delay          = 3
    delay_function = "fibonacci"
    max_delay      = "4s"
    unlimited      = false
  }
  migrate {
    max_parallel     = 1
    health_check     = "checks"
    min_healthy_time = "2s"
    healthy_deadline = "3s"
  }
  ui {
    description = "<d> & e"
    link {
      label = "l"
      url   = "u"
    }
  }
  vault { role = "job" }
  secret "of_job" {
    provider = "nomad"
    path     = "p"
    config { namespace = "n" }
    env { A = 1 }
  }

  group "empty" {}

  group "group" {
    count                        = 3
    shutdown_delay               = "1s"
    stop_after_client_disconnect = "2s"
    max_client_disconnect        = "3s"
    prevent_reschedule_on_lost   = true
    meta {
      b = 2
      a = 1
    }
    constraint {}
    affinity {}
    spread {}
    update {}
    migrate {}
    reschedule {}
    vault { role = "first" }
    vault {
      role    = "group"
      unknown = 1
    }
    restart {
      interval         = "1m"
      attempts         = 2
      delay            = "3s"
      mode             = "delay"
      render_templates = true
    }
    disconnect {
      lost_after           = "1h"
      stop_on_client_after = "2h"
      replace              = false
      reconcile            = "keep_original"
    }
    ephemeral_disk {
      sticky  = true
      migrate = false
      size    = 5
    }
    consul {
      namespace = "n"
      cluster   = "c"
      partition = "p"
    }
    scaling {
      min     = 1
      max     = 2
      enabled = true
      policy {
        cooldown = "1m"
        check "c" {
          strategy "target-value" { target = 0.5 }
        }
      }
    }
    volume "z" {}
    volume "v" {
      type            = "csi"
      source          = "s"
      read_only       = true
      sticky          = true
      access_mode     = "a"
      attachment_mode = "b"
      per_alloc       = true
      mount_options {
        fs_type     = "ext4"
        mount_flags = ["ro"]
      }
    }
    network {
      mode     = "bridge"
      device   = "d"
      cidr     = "c"
      ip       = "i"
      hostname = "h"
      mbits    = 1
      dns {
        servers  = ["a"]
        searches = ["b"]
        options  = ["c"]
      }
      port "dynamic" { to = -1 }
      port "fixed" {
        static           = 80
        to               = 81
        host_network     = "public"
        ignore_collision = true
      }
      cni { args = { a = "b" } }
    }
    network {
      port "only" { static = 1 }
    }

    service {
      name                = "s"
      tags                = ["a"]
      canary_tags         = ["b"]
      enable_tag_override = true
      port                = 80
      address_mode        = "alloc"
      address             = "ad"
      task                = "t"
      on_update           = "ignore"
      provider            = "consul"
      cluster             = "c"
      kind                = "k"
      meta { a = 1 }
      canary_meta { b = 2 }
      tagged_addresses { c = 3 }
      identity { aud = ["x"] }
      weights {
        passing = 2
        warning = 1
      }
      check_restart {
        limit           = 1
        grace           = "2s"
        ignore_warnings = true
      }
      check {
        name                     = "a"
        type                     = "b"
        command                  = "c"
        args                     = ["d"]
        path                     = "e"
        protocol                 = "f"
        port                     = "g"
        expose                   = true
        address_mode             = "h"
        advertise                = "i"
        interval                 = "1s"
        timeout                  = "2s"
        initial_status           = "j"
        notes                    = "k"
        tls_server_name          = "l"
        tls_skip_verify          = true
        method                   = "m"
        grpc_service             = "n"
        grpc_use_tls             = true
        task                     = "o"
        success_before_passing   = 3
        failures_before_critical = 4
        failures_before_warning  = 5
        body                     = "p"
        on_update                = "q"
        header { X-Name = ["r", 6] }
        check_restart {}
      }
      connect {
        native = true
        sidecar_service {
          tags                      = ["a"]
          port                      = "p"
          disable_default_tcp_check = true
          meta { a = 1 }
          proxy {
            local_service_address = "a"
            local_service_port    = 1
            config { a = 1 }
            expose {
              path {
                path            = "a"
                protocol        = "b"
                local_path_port = 1
                listener_port   = "c"
              }
            }
            upstreams {
              destination_name       = "a"
              destination_namespace  = "b"
              destination_peer       = "c"
              destination_partition  = "d"
              destination_type       = "e"
              local_bind_port        = 1
              datacenter             = "f"
              local_bind_address     = "g"
              local_bind_socket_path = "h"
              local_bind_socket_mode = "i"
              mesh_gateway { mode = "j" }
              config { a = 1 }
            }
            transparent_proxy {
              uid                    = 1
              outbound_port          = 2
              exclude_inbound_ports  = ["a", 3]
              exclude_outbound_ports = [4]
              exclude_outbound_cidrs = ["b"]
              exclude_uids           = [5]
              no_dns                 = true
            }
          }
        }
        sidecar_task {
          name           = "a"
          driver         = "b"
          user           = "c"
          kill_timeout   = "1s"
          shutdown_delay = "2s"
          kill_signal    = "d"
          config { labels = { a = 1 } }
          env { a = 1 }
          meta { b = 2 }
          resources {}
          logs {}
          volume_mount {}
          identity {}
        }
        gateway {
          proxy {
            connect_timeout                     = "1s"
            envoy_gateway_bind_tagged_addresses = true
            envoy_gateway_no_default_bind       = true
            envoy_dns_discovery_type            = "a"
            envoy_gateway_bind_addresses "b" {
              address = "c"
              port    = 1
            }
            config { a = 1 }
          }
          ingress {
            tls {
              enabled         = true
              tls_min_version = "a"
              tls_max_version = "b"
              cipher_suites   = ["c"]
              sds {
                cluster_name  = "d"
                cert_resource = "e"
              }
            }
            listener {
              port     = 1
              protocol = "a"
              service {
                name                    = "b"
                hosts                   = ["c"]
                max_connections         = 1
                max_pending_requests    = 2
                max_concurrent_requests = 3
                tls {}
                response_headers {}
                request_headers {
                  remove = ["a"]
                  add { b = 1 }
                  set { c = 2 }
                }
              }
            }
          }
          terminating {
            service {
              name      = "a"
              ca_file   = "b"
              cert_file = "c"
              key_file  = "d"
              sni       = "e"
            }
          }
          mesh {}
        }
      }
    }

    task "empty" {}
    task "default_identity" {
      identity { env = true }
    }
    task "named_identity" {
      identity { name = "a" }
    }

    task "task" {
      driver         = "d"
      user           = "u"
      kill_timeout   = "1s"
      leader         = true
      shutdown_delay = "2s"
      kill_signal    = "s"
      kind           = "k"
      env            = { "a.b" = 1 }
      meta {}
      constraint {}
      affinity {}
      restart {}
      consul {}
      service {}
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }
      config {
        nothing = null
        empty   = {}
        object  = { a = { b = null } }
        wrapped = ({ a = 1 })
        list    = [{ a = 1 }, 2.5, [true]]
        inner {
          object  = { k = 1 }
          nothing = null
        }
        inner {}
        labelled "a" "b" { x = 1 }
        dynamic "data" {
          for_each = [1]
          content { b = data.value }
        }
      }
      resources {
        cpu        = 1
        cores      = 2
        memory     = 3
        memory_max = 4
        disk       = 5
        secrets    = 6
        iops       = 7
        network {
          port "a" {}
          port "b" { static = 1 }
        }
        device "gpu" {
          count = 1
          constraint { attribute = "a" }
          affinity { attribute = "b" }
        }
        numa {
          affinity = "prefer"
          devices  = ["gpu"]
        }
      }
      logs {
        max_files     = 1
        max_file_size = 2
        enabled       = false
        disabled      = true
      }
      artifact {
        source      = "a"
        mode        = "b"
        insecure    = true
        destination = "c"
        chown       = true
        options { d = 1 }
        headers { e = 2 }
      }
      vault {
        policies               = ["a"]
        role                   = "b"
        namespace              = "c"
        cluster                = "d"
        env                    = false
        disable_file           = true
        change_mode            = "e"
        change_signal          = "f"
        allow_token_expiration = true
      }
      template {
        change_script {}
      }
      template {
        source               = "a"
        destination          = "b"
        data                 = "c"
        change_mode          = "d"
        change_signal        = "e"
        once                 = true
        splay                = "1s"
        perms                = 0644
        uid                  = 2
        gid                  = 3
        left_delimiter       = "f"
        right_delimiter      = "g"
        env                  = true
        vault_grace          = "4s"
        error_on_missing_key = true
        wait {
          min = "5s"
          max = "6s"
        }
        change_script {
          command       = "h"
          args          = ["i"]
          timeout       = "7s"
          fail_on_error = true
        }
      }
      dispatch_payload { file = "f" }
      volume_mount {
        volume           = "a"
        destination      = "b"
        read_only        = true
        propagation_mode = "c"
        selinux_label    = "d"
      }
      csi_plugin {
        id                     = "a"
        type                   = "b"
        mount_dir              = "c"
        stage_publish_base_dir = "d"
        health_timeout         = "1s"
      }
      scaling "cpu" { max = 1 }
      scaling "mem" {
        policy { a = 1 }
      }
      secret "of_task" {}
      identity {
        name          = "other"
        aud           = ["a"]
        change_mode   = "b"
        change_signal = "c"
        env           = true
        file          = true
        filepath      = "d"
        service_name  = "e"
        ttl           = "1h"
      }
      identity { name = "default" }
      action "act" {
        command = "a"
        args    = ["b"]
      }
      schedule {
        cron {
          start    = "a"
          end      = "b"
          timezone = "c"
        }
      }
    }
  }

  task "outside_a_group" {}
}
