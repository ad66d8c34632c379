# The built-ins that are written in jq. Each may use those above it, those of natives.rs, jaq's natives, and
# the definitions that program.rs takes from jaq.

def error(message): message | error;
def halt_error($status): halt($status);
def halt_error: halt(5);

# A filter has one input, and nowhere to log.
def input: error("No more inputs");
def inputs: empty;
def debug: .;
def debug(messages): [messages] as $unused | .;
def stderr: .;

# Types
def booleans: select(type == "boolean");
def numbers: select(type == "number");
def strings: select(type == "string");
def arrays: select(type == "array");
def objects: select(type == "object");
def _must_be($type): if type == $type then . else error("\(type) (\(tojson[:11])) is not of type \($type)") end;
def toboolean:
  if . == true or . == "true" then true
  elif . == false or . == "false" then false
  else error("\(type) (\(tojson[:11])) cannot be parsed as a boolean") end;

# Numbers
def isfinite: type == "number" and (isinfinite | not);
def finites: numbers | select(isfinite);
def normals: numbers | select(isnormal);
def abs: if . < 0 then -(.) else . end;
def pow10: exp10;
def gamma: lgamma;
def logb: if . == 0 then -infinite elif isinfinite or isnan then fabs else ilogb end;
def significand: if . == 0 or isinfinite or isnan then . else scalbln(.; -ilogb) end;
def drem($a; $b): remainder($a; $b);
def nexttoward($a; $b): nextafter($a; $b);
def scalb($a; $b): $a * pow(2; $b);

# Generators
def _count_up($from; $to; $step): range($from; $to; $step);
def range($from; $to; $step): if $step == 0 then empty else _count_up($from; $to; $step) end;
def range($from; $to): _count_up($from | _must_be("number"); $to | _must_be("number"); 1);
def range($to): range(0; $to);
def recurse: ..;
def recurse_down: ..;
def _take($count; f): limit($count; f);
def _drop($count; f): skip($count; f);
def limit($count; f): if $count < 0 then error("limit doesn't support negative count") else _take($count; f) end;
def skip($count; f): if $count < 0 then error("skip doesn't support negative count") else _drop($count; f) end;
def nth($at; f): first(skip($at; f));
def isempty(f): [first(f)] == [];
def any(f; condition): isempty(f | select(condition)) | not;
def all(f; condition): isempty(f | select(condition | not));
def any(condition): any(.[]; condition);
def all(condition): all(.[]; condition);
def any: any(.);
def all: all(.);

# Paths
def getpath($path): if $path == [] or $path == null then . else .[$path[0]] | getpath($path[1:]) end;
def paths: path(.[]? | ..);
def paths(f): path(.[]? | .. | select(f));
def leaf_paths: paths(scalars);
def del(f): delpaths([path(f)]);
def pick(f): . as $whole | reduce path(f) as $path (null; setpath($path; $whole | getpath($path)));
def walk(f): def visit: (if type == "array" then map(visit) elif type == "object" then .[] |= visit else . end) | f; visit;

# Objects
def in(whole): . as $key | whole | has($key);
def inside(whole): . as $part | whole | contains($part);
def to_entries: [key_values[] | {key: .[0], value: .[1]}];
def from_entries: {} + add(.[] | {(.key // .Key // .name // .Name): (if has("value") then .value else .Value end)});
def with_entries(f): to_entries | map(f) | from_entries;

# Arrays
def nth($at): .[$at];
def _reverse: reverse;
def reverse: if length == 0 then [] else _reverse end;
def min_by(f): [min_by_or_empty(f)][0];
def max_by(f): [max_by_or_empty(f)][0];
def min: min_by(.);
def max: max_by(.);
def unique_by(f): group_by(f) | map(first);
def unique: unique_by(.);
def _leaves($depth): .[] | if $depth != 0 and type == "array" then _leaves($depth - 1) else . end;
def flatten($depth): if $depth < 0 then error("flatten depth must not be negative") else [_leaves($depth)] end;
def flatten: [_leaves(-1)];
def transpose: [range(map(length) | max // 0) as $at | map(.[$at])];
def combinations: if length == 0 then [] else .[0][] as $head | .[1:] | combinations | [$head] + . end;
def combinations($count): [range($count) as $unused | .] | combinations;
def bsearch($wanted):
  _must_be("array") | (map(select(. < $wanted)) | length) as $at
  | if $at < length and .[$at] == $wanted then $at else -1 - $at end;
def indices($wanted):
  if type == "string" and ($wanted | type) == "string" then explode | .[$wanted | explode]
  elif type == "array" and ($wanted | type) != "array" then .[[$wanted]]
  else .[$wanted] end;
def index($wanted): indices($wanted) | first;
def rindex($wanted): indices($wanted) | last;

# SQL
def IN(candidates): . as $wanted | any(candidates; . == $wanted);
def IN(wanted; candidates): any(wanted == candidates; .);
def INDEX(rows; key): {} + add(rows | (key | tostring) as $key | {($key): .});
def INDEX(key): INDEX(.[]; key);
def JOIN($index; rows; key): rows | [., $index[key]];
def JOIN($index; rows; key; combine): JOIN($index; rows; key) | combine;
def JOIN($index; key): [JOIN($index; .[]; key)];

# Streams
def tostream:
  def events($path):
    if . < [] or length == 0 then [$path, .]
    else (keys_unsorted[] as $key | .[$key] | events($path + [$key])), [$path + keys_unsorted[-1:]] end;
  events([]);
def fromstream(events):
  foreach events as $event ({};
    ($event[0] | length) as $depth | (if .done then null else .value end)
    | if ($event | length) == 2 then {value: setpath($event[0]; $event[1]), done: ($depth == 0)}
      else {value: ., done: ($depth == 1)} end;
    select(.done).value);
def truncate_stream(events): . as $depth | null | events | select((.[0] | length) > $depth) | .[0] |= .[$depth:];

# Strings
def split($separator): _must_be("string") / ($separator | _must_be("string"));
def trimstr($affix): ltrimstr($affix) | rtrimstr($affix);
def join($separator):
  [.[] | if . == null then "" elif . < "" then tojson else . end]
  | "" + add(first, (.[1:][] | $separator, .));

# Regular expressions
def match($pattern; $flags): _matches($pattern; $flags // "")[];
def match($pattern): if ($pattern | type) == "array" then match($pattern[0]; $pattern[1]) else match($pattern; "") end;
def test($pattern; $flags): any(match($pattern; $flags); true);
def test($pattern): any(match($pattern); true);
def _named: {} + add(.captures[] | select(.name) | {(.name): .string});
def capture($pattern; $flags): match($pattern; $flags) | _named;
def capture($pattern): match($pattern) | _named;
def scan($pattern; $flags): match($pattern; "g" + $flags) | if .captures == [] then .string else [.captures[].string] end;
def scan($pattern): scan($pattern; "");
def _around($found):
  [0, ($found[] | .offset, .offset + .length), null] as $cuts
  | [range(0; $cuts | length; 2) as $at | .[$cuts[$at]:$cuts[$at + 1]]];
def split($pattern; $flags): _around([match($pattern; "g" + $flags)]);
def splits($pattern; $flags): split($pattern; $flags)[];
def splits($pattern): splits($pattern; "");
def sub($pattern; replacement; $flags):
  [match($pattern; $flags)] as $found | _around($found) as $kept | ($found | map([_named | replacement])) as $new
  | ($new | map(length) | max // 0) as $outputs
  | if $outputs == 0 then .
    else range($outputs) as $output | add(range($kept | length) as $at | $kept[$at], $new[$at][$output]) end;
def sub($pattern; replacement): sub($pattern; replacement; "");
def gsub($pattern; replacement; $flags): sub($pattern; replacement; "g" + $flags);
def gsub($pattern; replacement): sub($pattern; replacement; "g");

# Dates
def _mktime: mktime;
def mktime: _mktime | floor;
def todateiso8601: strftime("%Y-%m-%dT%H:%M:%SZ");
def todate: todateiso8601;

# Formats
def _cell(quoted): if . == null then "" elif type == "string" then quoted else (scalars | tojson) // _must_be("string") end;
def _replace($old; $new): split($old) | join($new);
def @text: tostring;
def @json: tojson;
def @csv: _must_be("array") | map(_cell("\"\(_replace("\""; "\"\""))\"")) | join(",");
def @tsv:
  _must_be("array")
  | map(_cell(_replace("\\"; "\\\\") | _replace("\t"; "\\t") | _replace("\n"; "\\n") | _replace("\r"; "\\r")))
  | join("\t");
def @sh: [if type == "array" then .[] else . end | if . < "" then tojson else "'\(escape_sh)'" end] | join(" ");
def @base64d: tostring | rtrimstr("=") | rtrimstr("=") | . + "=" * ((4 - length % 4) % 4) | decode_base64;
def format($name):
  if $name == "text" then @text elif $name == "json" then @json elif $name == "html" then @html
  elif $name == "uri" then @uri elif $name == "urid" then @urid elif $name == "csv" then @csv
  elif $name == "tsv" then @tsv elif $name == "sh" then @sh elif $name == "base64" then @base64
  elif $name == "base64d" then @base64d else error("\($name) is not a valid format") end;
