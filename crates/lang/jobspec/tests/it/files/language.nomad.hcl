# Uses every function and every form of expression. It is not meant to run.
variables {
  short = ["a"]
}
variable "from_flag" {}
variable "from_env" { default = 1 }
variable "from_file" { type = map(number) }
variable "from_json" { type = set(string) }
variable "typed" {
  type        = list(object({ name = string, port = number, on = bool }))
  description = "Converted field by field."
  default     = [{ name = 1, port = "80", on = "true", dropped = 1 }]
  validation {
    condition     = length(var.typed) > 0
    error_message = "There must be at least one."
  }
}

locals {
  first  = "${local.second}!"
  second = upper(var.from_flag)
  groups = "replaced"
}

locals {
  groups = { web = 2, db = 1 }
}

job "language" {
  id = "other"

  dynamic "group" {
    for_each = local.groups
    labels   = [group.key]
    content {
      count = group.value
      network {
        dynamic "port" {
          for_each = var.from_json
          iterator = p
          labels   = ["${group.key}_${p.key}"]
          content { to = strlen(p.value) }
        }
      }
    }
  }

  task "t" {
    config {
      variables = [var.short, var.from_flag, var.from_env, var.from_file, var.from_json, var.typed, local.first, local["second"]]
      run_time = [
        NOMAD_DC, attr.cpu.arch, "${ attr.a.0.b }", "${meta["a.b"]}", "${NOMAD_PORT_my-port}", "a${X}b$${Y}", upper(NOMAD_dc),
        NOMAD_DC == "a", True, "${true ? X : 1}", try(nope.x, 1), can(nope), [for x in [1] : y.z],
      ]
      operators = [
        1 + 2 * 3 - 4 / 2, 7 % 3, -7 % 3, 7.5 % 2, 10 / 4, "${0.1 + 0.2} ${1.1 * 1000} ${1e21} ${256 * 1.5}", "1" + 1, -"1", 2 - 1 - 1, 8 / 2 / 2,
        1 < 2 && 2 <= 2 || false, !true, 1 == "1", [1] != [2], { a = 1 } == { a = 1 }, "true" && true, 3 > 2, 2 >= 3, 1.0 == 1,
        true ? 1 : "a", true ? [1] : ["a"], true ? { a = 1 } : { a = "x" }, false ? [][0] : 2, true ? null : 1, false ? 1 : true ? 2 : 3,
      ]
      loops = [
        [for i, x in ["a", "b"] : "${i}${x}" if x != "a"], { for k, v in local.groups : v => k }, { for x in ["a", "a"] : x => 1... },
        [for k, v in setunion(["b", "a"]) : k], [{ a = 1 }, { a = 2 }][*].a, { a = 1 }[*], null[*], [{ a = [1] }].*.a[0], [{ a = [1] }][*].a[0],
        { a = 1, a = 2, "a" = 3, a = 4 }, { (1) = 2, true = 1, null = 3, "${local.second}" : 4 }, [1, 2]["1"], [1, 2].1, max([1, 5]...),
      ]
      templates = [
        "${~ " a " ~} b ", "$$${a} %%{a} $$a \u00e9 \t \" \\", "${[1]}", "%{if false}a%{else}b%{endif}", "%{if true}${1}%{endif}",
        "%{for k, v in local.groups ~} ${k}=${v},%{endfor}",
      ]
      indented = <<-EOT
        a

          b ${"x"} $${y} ${NOMAD_DC} \n
        %{ for x in [1, 2] ~}
          ${x}
        %{ endfor ~}
        %{ if true }
          inside
        %{ endif }
        EOT
      stripped = <<-EOT
        a ${"x" ~}
           b

        %{~ if true } c %{ endif }
        EOT
      flush = <<-EOT
        a
${"b"}
        EOT
      empty = <<EOT
EOT
      marker = <<EOT
EOT is not alone here
  EOT=nor here
  EOT
      numeric = [
        abs(-1.5), ceil(1.2), floor(-1.2), log(8, 2), max(1, "3", 2), min(4, -1), parseint("-ff", 16), parseint("Z", 62), pow(2, 0.5), signum(-3),
      ]
      strings = [
        chomp("a\r\n\n"), indent(2, "a\nb\n"), join("-", [1], ["b"]), lower("ÉA"), upper("éß"), replace("abc", "/b/", "x"), replace("ab", "", "-"),
        regex_replace("abc", "(b)", "$1$1 $${1}x $1x"), split("", "ab"), split(",", ""), split(",", "a,,b"), strlen("é👍🏽"), strrev("ab👍🏽"),
        regex_replace("{{a}} bb é{", "{{a}}|b{2}|\\p{L}\\{", "x"),
        substr("hello", -3, 2), substr("hello", 1, -1), substr("hello", 9, 1), substr("hello", 1, 0), title("hello wOr-ld a_b o'x 1a"),
        trim("?a!", "?!"), trimprefix("aab", "a"), trimsuffix("abb", "b"), trimspace(" a\n"),
      ]
      formats = [
        format("%5d|%-5d|%05d|%+d|% d|%x|%X|%#x|%o|%b|%.3d", 1, 1, -1, 1, 3, 255, 255, 255, 8, 5, 7),
        format("%e|%E|%g|%g|%.3g|%f|%.2f|%8.3f", 1234.5, 0.00012, 1234.5, 1e-5, 1234.5, 2, 1.25001, 3.14159),
        format("%s|%q|%v|%#v|%t|%5s|%-5s|%.2s|%%|%v|%v|%v|%v|%v", 1, "a\"<", "a", "a", true, "a", "a", "abc", [1], 1.5, null, 1e21, 12345678),
        format("%[2]s%[1]s%s", "a", "b"), formatlist("%s=%s", ["a", "b"], "c"), formatlist("%s", "a"), formatlist("%s", []),
      ]
      collections = [
        chunklist([1, 2, 3], 2), chunklist([1], 0), coalesce("", "a"), coalesce(null, 1, "a"), coalescelist([], [1]), compact(["a", "", null]),
        concat([1], ["a"]), contains([1], "1"), contains(["a"], "a"), distinct([2, 1, "1", 2]), element([1, 2], 3), element([1, 2], -1),
        flatten([[1, [2]], null]), index(["a", "b"], 1), keys(local.groups), length([1, 2]), length(var.from_file), lookup({ a = 1 }, "b", 2),
        merge({ a = 1 }, null, { a = null, b = 2 }), range(3), range(3, 0), range(0, 1, 0.25), reverse("ab"), setintersection([1, 2], [2, 3]),
        setproduct(["b", "a"], [1, 2]), setproduct([1], []), setunion([3, 1], [10]), setunion(["b"], [1]), slice([1, 2, 3], 1, 2),
        sort([10, 9, "a"]), values(local.groups), zipmap(["a"], [1]),
      ]
      encodings = [
        base64decode("w6k="), base64encode("é"), csvdecode("a,b\n1,\"2,3\""), jsondecode("{\"a\":[1.5,null]}"), urlencode("a b/~*é"),
        jsonencode({ b = "<\u2028>", a = [1.5, null, 1e21] }),
        yamldecode("a: yes\nc: 0x10\nd: ~\ne: 1.50\ng: &x [1]\nh: *x\n1: on\ni: 'true'\nj: [n, text]\nk: |\n  a\n"),
        yamlencode({ a = 1, b = [1, { c = "x", d = [] }, [2, 3], { e = [1] }], e = {}, f = null, g = "1\n2\n", h = "1\n\n2", i = { j = true } }),
        yamlencode({ k = "é\t\"👍", l = " a\nb", m = "a\n\n", n = "a \nb", o = join(" ", formatlist("word %s ", range(30))) }),
        yamlencode("a"), yamlencode(1), yamlencode([]), yamlencode(null), yamlencode("a\nb"), yamlencode(["a\nb"]),
      ]
      times = [
        formatdate("YYYY YY MMMM MMM MM M DD D EEEE EEE hh h HH H AA aa mm m ss s ZZZZZ ZZZZ ZZZ Z 'a''b'", "2018-01-02T23:04:05-08:00"),
        formatdate("ZZZ Z ZZZZ H", "2018-01-02T00:04:05Z"), timeadd("2018-01-02T23:04:05.5+01:00", "-1h30m"), timeadd("2018-12-31T23:00:00Z", "2h"),
      ]
      networks = [
        cidrhost("10.0.0.5/24", -2), cidrhost("fd00::/64", 17), cidrnetmask("10.0.0.0/12"), cidrsubnet("fd00::/56", 8, 3),
        cidrsubnet("10.0.0.0/8", 8, 255), cidrsubnets("10.1.0.0/16", 4, 4, 8, 4),
      ]
      files = [
        abspath("a/../b"), basename("a/b/"), basename(""), dirname("a"), dirname("/a/../b/c"), file("data/a.txt"), filebase64("data/a.txt"),
        fileexists("data/a.txt"), fileexists("nope"), fileset("data", "*.txt"), fileset(".", "data/**/*.{txt,csv}"), fileset("data", "**"),
        pathexpand("a/~"),
      ]
      crypto = [md5("a"), sha1("a"), sha256("a"), sha512("a"), strlen(uuidv4()), uuidv5("dns", "a"), substr(bcrypt("a", 4), 0, 7)]
      types  = [convert("1", number), convert([2, 1, 2], set(string)), try(var.nope, [][0], 3), can([][0])]
    }
  }
}
