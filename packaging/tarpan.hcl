# A cluster of one machine, reachable only from that machine. See /usr/share/doc/tarpan/production.md.
# Root's `tarpan` needs no token. Everyone else needs one: `sudo tarpan acl token create` makes it.

data_dir = "/var/lib/tarpan"

server {
  enabled = true
}

client {
  enabled = true
}
