//! The functions that templates can call, by name.
//!
//! Invariant: a function is charged for the strings and lists that it reads and returns, and checks the size of a
//! result that could be far larger than its arguments before it builds it.

mod builtin;
mod call;
mod cases;
mod catalogue;
mod codec;
mod decimal;
mod dicts;
pub(crate) mod foreseen;
mod helpers;
mod lists;
mod numbers;
mod patterns;
mod stored;
mod strings;
pub(crate) mod time;
pub(crate) mod versions;
mod web;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(crate) use self::call::Call;
use crate::error::{ErrorKind, Fallible, RawError};
use crate::state::{MAP_COST, check_size};
use crate::value::Value;

type Body = fn(&mut Call<'_, '_>) -> Fallible<Value>;

#[derive(Debug)]
pub(crate) struct Function {
    /// Separated by spaces. A leading `~` stands for `sprig_`.
    names: &'static str,
    min_args: usize,
    max_args: usize,
    body: Body,
    /// For each byte of its string arguments.
    byte_cost: usize,
}

/// Its message follows the function's name.
#[derive(Debug, thiserror::Error)]
#[error("takes {wanted} argument{}, but is given {given}", if wanted == "1" { "" } else { "s" })]
pub(crate) struct ArityError {
    wanted: String,
    given: usize,
}

/// As many arguments as are given.
const ANY: usize = usize::MAX;

const fn exact(names: &'static str, args: usize, body: Body) -> Function {
    between(names, args, args, body)
}

const fn between(names: &'static str, min_args: usize, max_args: usize, body: Body) -> Function {
    Function { names, min_args, max_args, body, byte_cost: 1 }
}

/// Takes an unsupported function's place while the rest of its template is checked.
pub(crate) static PLACEHOLDER: Function = between("", 0, ANY, |_| Err("not supported".into()));

impl Function {
    /// For one that does far more with each byte than copy it.
    const fn slow(self) -> Self {
        Self { byte_cost: 8, ..self }
    }

    pub(crate) fn check_arity(&self, given: usize) -> Result<(), ArityError> {
        let wanted = match (self.min_args, self.max_args) {
            (min_args, max_args) if (min_args..=max_args).contains(&given) => return Ok(()),
            (min_args, max_args) if min_args == max_args => min_args.to_string(),
            (min_args, ANY) => format!("at least {min_args}"),
            (min_args, max_args) => format!("{min_args} to {max_args}"),
        };
        Err(ArityError { wanted, given })
    }

    pub(crate) fn call(&self, call: &mut Call<'_, '_>) -> Fallible<Value> {
        let read: usize = call.args.iter().filter_map(Value::bytes).map(<[u8]>::len).sum();
        check_size(read / 4)?;
        call.run.spend(read.saturating_mul(self.byte_cost))?;
        let result = (self.body)(call)?;
        if !result.is_shared() {
            check_size(result.size())?;
            // An entry of a map takes its key and a share of the tree too.
            call.run.spend(if matches!(result, Value::Map(_)) {
                MAP_COST + 4 * result.size()
            } else {
                result.size()
            })?;
        }
        Ok(result)
    }
}

fn expand_names(names: &str) -> impl Iterator<Item = String> {
    names.split_whitespace().map(|name| name.replace('~', "sprig_"))
}

static BY_NAME: LazyLock<HashMap<String, &Function>> = LazyLock::new(|| {
    let tables = [
        builtin::FUNCTIONS,
        catalogue::FUNCTIONS,
        codec::FUNCTIONS,
        dicts::FUNCTIONS,
        helpers::FUNCTIONS,
        lists::FUNCTIONS,
        numbers::FUNCTIONS,
        patterns::FUNCTIONS,
        stored::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
        versions::FUNCTIONS,
        web::FUNCTIONS,
    ];
    tables
        .into_iter()
        .flatten()
        .flat_map(|function| expand_names(function.names).map(move |name| (name, function)))
        .collect()
});

const UNSUPPORTED: [(&str, &str); 7] = [
    ("secret secrets pkiCert", "it needs Vault; keep the secret in a variable and read it with nomadVar"),
    ("connect caLeaf caRoots", "it needs Consul Connect"),
    ("peerings partitions exportedServices importedServices", "it needs Consul's peering or partitions"),
    ("plugin writeToFile", "a template cannot run programs or write other files"),
    ("spew_dump spew_sdump spew_printf spew_sprintf", "to look at a value, use toJSONPretty"),
    (
        "~genPrivateKey ~buildCustomCert ~genCA ~genCAWithKey ~genSelfSignedCert ~genSelfSignedCertWithKey \
         ~genSignedCert ~genSignedCertWithKey ~derivePassword ~encryptAES ~decryptAES",
        "make keys and certificates elsewhere, and read them with nomadVar",
    ),
    ("call", "no value in a task's template is a function"),
];

static WHY_UNSUPPORTED: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
    UNSUPPORTED.into_iter().flat_map(|(names, why)| expand_names(names).map(move |name| (name, why))).collect()
});

pub(crate) enum LookupError {
    Unknown(RawError),
    Unsupported(RawError),
}

pub(crate) fn find(name: &str) -> Result<&'static Function, LookupError> {
    if let Some(function) = BY_NAME.get(name) {
        return Ok(function);
    }
    if let Some(why) = WHY_UNSUPPORTED.get(name) {
        let message = format!("function `{name}` is not supported: {why}");
        return Err(LookupError::Unsupported(RawError::new(ErrorKind::Unsupported, message)));
    }
    let prefixed = format!("sprig_{name}");
    let hint = spelling_hint(
        if BY_NAME.contains_key(&prefixed) { &prefixed } else { name },
        BY_NAME.keys().map(String::as_str),
    );
    let hint =
        if hint.is_empty() { "; if this is meant for another program, choose other delimiters".into() } else { hint };
    Err(LookupError::Unknown(RawError::new(ErrorKind::UnknownFunction, format!("there is no function `{name}`{hint}"))))
}

/// ``; did you mean `x`?`` if one of `known` is close to `name`, or else nothing.
pub(crate) fn spelling_hint<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    tarpan_text::nearest(name, known).map_or(String::new(), |meant| format!("; did you mean `{meant}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Answer, Delimiters, Dependency, Sources, Template};

    struct Nothing;

    impl Sources for Nothing {
        fn env(&self, _: &str) -> Option<String> {
            None
        }

        fn get(&self, _: &Dependency) -> Answer {
            Answer::Absent
        }
    }

    #[test]
    fn no_function_panics_on_odd_arguments() {
        let odd = [
            "nil",
            "true",
            "0",
            "-1",
            "2",
            "9223372036854775807",
            "-9223372036854775808",
            "1e308",
            "-0.5",
            "\"\"",
            "\"é日 x/.\"",
            "\"\\xff\"",
            "\"%[9]*.*d%\"",
            "\"9999999999h\"",
            "\"1.2.3\"",
            "\">=1.x\"",
            "sprig_list",
            "(sprig_list 1 nil `a`)",
            "$loop",
            "sprig_now",
        ];
        let mut names: Vec<_> =
            BY_NAME.iter().filter(|(name, _)| !["sprig_bcrypt", "sprig_htpasswd"].contains(&name.as_str())).collect();
        names.sort_by_key(|(name, _)| *name);
        let mut rng = fastrand::Rng::with_seed(1);
        for (name, function) in names {
            for _ in 0..80 {
                let count = rng.usize(function.min_args..=function.max_args.min(function.min_args + 3));
                let args: Vec<_> = (0..count).map(|_| odd[rng.usize(..odd.len())]).collect();
                let text = format!(
                    "{{{{$loop := sprig_dict}}}}{{{{$_ := sprig_set $loop `a` $loop}}}}{{{{{name} {}}}}}",
                    args.join(" ")
                );
                let template = Template::parse(&text, Delimiters::default()).unwrap();
                assert!(std::panic::catch_unwind(|| template.render(&Nothing).is_ok()).is_ok(), "{text}");
            }
        }
    }
}
