//! Compiles and runs one filter, in this process and with no limits.
//!
//! jaq parses and drives it. The values and most built-ins are this module's siblings, which give the answers of jq 1.8.

use jaq_core::{
    Compiler, Ctx, Filter, Vars,
    load::{self, Arena, File, Loader, parse::Def},
};

use super::{
    natives::{self, Data},
    rewrite,
    value::Json,
};

/// The name under which the filter is defined, since jaq takes only definitions as trees.
const MAIN: &str = "_filter";
/// jaq's definitions that give jq's answers, each with its number of arguments. They use only natives and each other.
const FROM_JAQ: &str = "empty/0 error/0 halt/0 not/0 select/1 map/1 map_values/1 tostring/0 values/0 nulls/0 \
                        iterables/0 scalars/0 isinfinite/0 recurse/1 recurse/2 repeat/1 while/2 until/2 add/1 add/0 \
                        keys/0 first/0 last/0 fromdate/0 @html/0 @uri/0 @urid/0 @base64/0";

#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("it has a syntax error")]
    Syntax,
    #[error("{} is not defined", .0.join(", "))]
    Undefined(Vec<String>),
    #[error("{0}")]
    Input(jaq_json::read::Error),
    #[error("{0}")]
    Failed(Json),
}

pub struct Program(Filter<Data>);

impl Program {
    pub fn compile(code: &str) -> Result<Self, ProgramError> {
        let builtins = load::parse(include_str!("builtins.jq"), |parser| parser.defs()).expect("the built-ins parse");
        let body = load::parse(code, |parser| parser.term()).ok_or(ProgramError::Syntax)?;
        let from_jaq = jaq_core::defs().chain(jaq_std::defs()).filter(|def| {
            let signature = format!("{}/{}", def.name, def.args.len());
            FROM_JAQ.split(' ').any(|wanted| wanted == signature)
        });
        let mut definitions: Vec<Def<&str>> = from_jaq.collect();
        definitions.extend(builtins);
        let definitions = definitions.into_iter().chain([Def { name: MAIN, args: Vec::new(), body }]);
        let (arena, loader) = (Arena::default(), Loader::new(definitions.map(rewrite::definition)));
        let modules = loader.load(&arena, File { code: MAIN, path: () }).map_err(|_| ProgramError::Syntax)?;
        Compiler::default().with_funs(natives::all()).compile(modules).map(Self).map_err(|errors| {
            let names = errors.iter().flat_map(|(_, errors)| errors).map(|(name, _)| (*name).to_owned());
            ProgramError::Undefined(names.collect())
        })
    }

    /// Each output as JSON. `halt` ends the process.
    pub fn run(&self, input: &str) -> Result<Vec<String>, ProgramError> {
        let input = jaq_json::read::parse_single(input.as_bytes()).map_err(ProgramError::Input)?;
        let outputs =
            self.0.id.run((Ctx::<Data>::new(&self.0.lut, Vars::new([])), Json(input))).map(jaq_core::unwrap_valr);
        outputs
            .map(|output| output.map(|it| it.to_string()).map_err(|error| ProgramError::Failed(error.into_val())))
            .collect()
    }
}
