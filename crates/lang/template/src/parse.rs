//! Turns a template's text into its tree.
//!
//! Invariant: what parses has matched blocks, declared variables, known functions and bounded depth. An
//! unsupported function is reported only if nothing else is wrong.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::error::{Error, ErrorKind, Fallible, RawError};
use crate::syntax::{Arm, Command, Definition, Operand, Pipeline, Program, Statement, Term};
use crate::{Budget, Delimiters, functions, literal};

const MAX_DEPTH: usize = 64;
/// Values and fields. Each takes a hundred times its text in the tree.
const MAX_PARTS: usize = 200_000;
const PART_COST: usize = 256;
/// The closing one is looked for after every part.
const MAX_DELIMITER_BYTES: usize = 256;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

pub(crate) fn parse(source: &str, delimiters: Delimiters<'_>, budget: &mut Budget) -> Result<Program, Error> {
    if delimiters.left.len().max(delimiters.right.len()) > MAX_DELIMITER_BYTES {
        let message = format!("a delimiter is longer than {MAX_DELIMITER_BYTES} bytes");
        return Err(RawError::new(ErrorKind::Limit, message).locate(source));
    }
    budget.spend(2 * source.len()).map_err(|error| RawError::from(error).locate(source))?;
    let mut parser = Parser {
        source,
        rest: source,
        delimiters,
        depth: 0,
        parts: 0,
        budget,
        scope: VariableScope::new(),
        defined: HashMap::new(),
        not_blank: HashSet::new(),
        functions: BTreeSet::new(),
        unsupported: None,
        foreseen: None,
    };
    let body = match parser.statements() {
        Ok((body, Terminator::EndOfText)) => parser.unsupported.take().map_or(Ok(body), Err),
        Ok((_, Terminator::End(at))) => Err(syntax(at, "this `end` closes nothing")),
        Ok((_, Terminator::Else(at))) => Err(syntax(at, "this `else` belongs to no `if`, `with` or `range`")),
        Err(error) => Err(error),
    };
    let main = Definition { body: body.map_err(|error| error.locate(source))?, slots: parser.scope.slots };
    let foreseen = parser.foreseen.map(|error| error.locate(source));
    Ok(Program { source: source.to_owned(), main, functions: parser.functions, defined: parser.defined, foreseen })
}

fn syntax(at: usize, message: impl Into<String>) -> RawError {
    RawError::new(ErrorKind::Syntax, message).at(at)
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// What ended a run of statements. After `Else` the parser is still inside that action.
enum Terminator {
    EndOfText,
    End(usize),
    Else(usize),
}

struct VariableScope<'a> {
    /// The variables in scope, oldest first.
    visible: Vec<&'a str>,
    /// Each name's slots, the innermost last.
    by_name: HashMap<&'a str, Vec<usize>>,
    slots: usize,
    loops: usize,
}

impl<'a> VariableScope<'a> {
    fn new() -> Self {
        Self { visible: Vec::new(), by_name: HashMap::from([("", vec![0])]), slots: 1, loops: 0 }
    }

    fn declare(&mut self, name: &'a str) {
        self.visible.push(name);
        self.by_name.entry(name).or_default().push(self.slots);
        self.slots += 1;
    }

    /// Forgets all but the first `visible` variables.
    fn leave(&mut self, visible: usize) {
        for name in self.visible.drain(visible..) {
            self.by_name.entry(name).or_default().pop();
        }
    }

    fn slot(&self, name: &str, at: usize) -> Fallible<usize> {
        let found = self.by_name.get(name).and_then(|slots| slots.last());
        found.copied().ok_or_else(|| syntax(at, format!("variable ${name} is not declared here")))
    }
}

struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
    delimiters: Delimiters<'a>,
    depth: usize,
    parts: usize,
    budget: &'a mut Budget,
    scope: VariableScope<'a>,
    defined: HashMap<String, Definition>,
    /// Those of `defined` that cannot be defined again.
    not_blank: HashSet<String>,
    functions: BTreeSet<String>,
    unsupported: Option<RawError>,
    foreseen: Option<RawError>,
}

impl<'a> Parser<'a> {
    fn at(&self) -> usize {
        self.source.len() - self.rest.len()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(len).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    fn word(&mut self) -> &'a str {
        self.take(self.rest.find(|c| !is_word(c)).unwrap_or(self.rest.len()))
    }

    /// The text after the action, if only its closing delimiter is left.
    fn after_action(&self) -> Option<&'a str> {
        let tight = self.rest.trim_start_matches(SPACE);
        let trimming = tight.strip_prefix('-').filter(|_| tight.len() < self.rest.len());
        let trimmed = trimming.and_then(|rest| rest.strip_prefix(self.delimiters.right));
        (trimmed.map(|rest| rest.trim_start_matches(SPACE)))
            .or_else(|| tight.strip_prefix(self.delimiters.right))
            .or_else(|| self.rest.strip_prefix(self.delimiters.right))
    }

    /// Moves to the next token, unless the action ends here.
    fn more(&mut self) -> bool {
        let more = self.after_action().is_none();
        if more {
            self.rest = self.rest.trim_start_matches(SPACE);
        }
        more
    }

    fn unexpected(&mut self, wanted: &str) -> RawError {
        let found = match (self.more(), self.rest.chars().next()) {
            (false, _) => "the end of the action".to_owned(),
            (true, Some(c)) => format!("{c:?}"),
            (true, None) => "the end of the template".to_owned(),
        };
        syntax(self.at(), format!("expected {wanted}, found {found}"))
    }

    fn close(&mut self) -> Fallible<()> {
        self.rest = self.after_action().ok_or_else(|| self.unexpected(&format!("`{}`", self.delimiters.right)))?;
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Fallible<T>) -> Fallible<T> {
        if self.depth == MAX_DEPTH {
            return Err(RawError::new(ErrorKind::Limit, format!("nested more than {MAX_DEPTH} deep")).at(self.at()));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn count_part(&mut self, at: usize) -> Fallible<()> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(
                RawError::new(ErrorKind::Limit, format!("the template has more than {MAX_PARTS} values")).at(at)
            );
        }
        self.budget.spend(PART_COST).map_err(|error| RawError::from(error).at(at))
    }

    fn statements(&mut self) -> Fallible<(Vec<Statement>, Terminator)> {
        let mut body = Vec::new();
        loop {
            let mut text = self.take(self.rest.find(self.delimiters.left).unwrap_or(self.rest.len()));
            let at = self.at();
            let opens = self.eat(self.delimiters.left);
            if let Some(rest) = self.rest.strip_prefix('-').filter(|rest| rest.starts_with(SPACE)) {
                (text, self.rest) = (text.trim_end_matches(SPACE), rest);
            }
            if !text.is_empty() {
                body.push(Statement::Text(text.to_owned()));
            }
            if !opens {
                return Ok((body, Terminator::EndOfText));
            }
            self.more();
            if self.eat("/*") {
                self.count_part(at)?;
                self.rest = self.rest.split_once("*/").ok_or_else(|| syntax(at, "this comment is never closed"))?.1;
                self.close()?;
                continue;
            }
            let start = self.rest;
            match self.word() {
                "end" => return self.close().map(|()| (body, Terminator::End(at))),
                "else" => return Ok((body, Terminator::Else(at))),
                keyword @ ("if" | "with" | "range") => {
                    let visible = self.scope.visible.len();
                    body.push(
                        self.nested(|p| if keyword == "range" { p.range(at) } else { p.conditional(keyword, at) })?,
                    );
                    self.scope.leave(visible);
                }
                keyword @ ("define" | "block" | "template") => body.extend(self.named(keyword, at)?),
                keyword @ ("break" | "continue") => {
                    self.count_part(at)?;
                    if self.scope.loops == 0 {
                        return Err(syntax(at, format!("`{keyword}` is outside any `range`")));
                    }
                    self.close()?;
                    body.push(if keyword == "break" { Statement::Break } else { Statement::Continue });
                }
                _ => {
                    self.rest = start;
                    body.push(Statement::Action(self.header(1)?));
                }
            }
        }
    }

    /// The statements of the block that `keyword` opened at `at`, and whether an `else` follows them.
    fn branch(&mut self, keyword: &str, at: usize) -> Fallible<(Vec<Statement>, bool)> {
        match self.statements()? {
            (body, Terminator::End(_)) => Ok((body, false)),
            (body, Terminator::Else(_)) => Ok((body, true)),
            (_, Terminator::EndOfText) => Err(syntax(at, format!("this `{keyword}` has no `end`"))),
        }
    }

    fn last_branch(&mut self, keyword: &str, at: usize) -> Fallible<Vec<Statement>> {
        self.close()?;
        match self.branch(keyword, at)? {
            (body, false) => Ok(body),
            (_, true) => Err(syntax(self.at(), format!("expected the `end` of `{keyword}`, found `else`"))),
        }
    }

    fn conditional(&mut self, keyword: &str, at: usize) -> Fallible<Statement> {
        let (mut arms, mut sets_dot) = (Vec::new(), keyword == "with");
        loop {
            let test = self.header(1)?;
            let (body, has_else) = self.branch(keyword, at)?;
            arms.push(Arm { sets_dot, test, body });
            if !has_else {
                return Ok(Statement::Conditional { arms, otherwise: Vec::new() });
            }
            if !self.more() {
                return Ok(Statement::Conditional { arms, otherwise: self.last_branch(keyword, at)? });
            }
            sets_dot = match self.word() {
                "if" => false,
                "with" => true,
                _ => return Err(syntax(self.at(), "only `if` or `with` can follow `else`")),
            };
        }
    }

    fn range(&mut self, at: usize) -> Fallible<Statement> {
        let over = self.header(2)?;
        self.scope.loops += 1;
        let (body, has_else) = self.branch("range", at)?;
        self.scope.loops -= 1;
        let otherwise = if has_else { self.last_branch("range", at)? } else { Vec::new() };
        Ok(Statement::Range { over, body, otherwise })
    }

    /// `define` makes a named template, `template` includes one, and `block` does both.
    fn named(&mut self, keyword: &str, at: usize) -> Fallible<Option<Statement>> {
        if !(self.more() && self.rest.starts_with(['"', '`'])) {
            return Err(self.unexpected("a name in quotes"));
        }
        self.count_part(at)?;
        let name = String::from_utf8_lossy(&self.string()?).into_owned();
        let dot = if keyword != "define" && self.more() { Some(self.pipeline(1)?) } else { None };
        if keyword == "template" {
            self.close()?;
        } else {
            let outer = std::mem::replace(&mut self.scope, VariableScope::new());
            let body = self.nested(|p| p.last_branch(keyword, at))?;
            let definition = Definition { body, slots: std::mem::replace(&mut self.scope, outer).slots };
            let is_blank = definition.body.iter().all(|s| matches!(s, Statement::Text(t) if t.trim().is_empty()));
            if !self.not_blank.contains(&name) {
                self.defined.insert(name.clone(), definition);
            }
            if !is_blank && !self.not_blank.insert(name.clone()) {
                return Err(syntax(at, format!("template {name:?} is defined twice")));
            }
        }
        Ok((keyword != "define").then_some(Statement::Include { at, name, dot }))
    }

    fn header(&mut self, max_targets: usize) -> Fallible<Pipeline> {
        let pipeline = self.pipeline(max_targets)?;
        self.close().map(|()| pipeline)
    }

    fn pipeline(&mut self, max_targets: usize) -> Fallible<Pipeline> {
        self.more();
        let (at, start) = (self.at(), self.rest);
        let mut names = Vec::new();
        while self.more() && self.eat("$") {
            names.push(self.word());
            if names.len() > max_targets || !(self.more() && self.eat(",")) {
                break;
            }
        }
        let declares = !names.is_empty() && self.eat(":=");
        if !declares && (names.is_empty() || !self.more() || !self.eat("=")) {
            (names, self.rest) = (Vec::new(), start);
        }
        if names.len() > max_targets {
            return Err(syntax(at, "too many variables: only `range` sets two"));
        }
        let mut commands = vec![self.command(false)?];
        while self.more() && self.eat("|") && self.more() {
            commands.push(self.command(true)?);
        }
        self.foresee(&commands);
        if declares {
            names.iter().for_each(|name| self.scope.declare(name));
        }
        let targets = names.iter().map(|name| self.scope.slot(name, at)).collect::<Fallible<_>>()?;
        Ok(Pipeline { at, targets, commands })
    }

    /// Keeps the first failure that is certain, or else the last that is likely.
    fn foresee(&mut self, commands: &[Command]) {
        for (at, Command { head, args }) in commands.iter().enumerate() {
            let Term::Function { name, .. } = &head.term else { continue };
            let piped = commands[..at].last().map(|before| &before.head);
            let query = args.iter().chain(piped).nth(if name == "nomadService" && args.len() > 1 { 2 } else { 0 });
            if let Some(Operand { term: Term::Str(query), .. }) = query
                && !self.foreseen.as_ref().is_some_and(RawError::is_unsupported)
                && let Some(error) = functions::foreseen::failure(name, &String::from_utf8_lossy(query))
            {
                self.foreseen = Some(error.at(head.at));
            }
        }
    }

    fn command(&mut self, piped: bool) -> Fallible<Command> {
        let head = self.operand()?;
        let mut args = Vec::new();
        loop {
            let end = self.at();
            if !self.more() || self.rest.is_empty() || self.rest.starts_with(['|', ')']) {
                break;
            }
            if self.at() == end {
                return Err(self.unexpected("a space"));
            }
            args.push(self.operand()?);
        }
        args.iter().try_for_each(|arg| check_call(arg, 0))?;
        check_call(&head, args.len() + usize::from(piped))?;
        Ok(Command { head, args })
    }

    fn operand(&mut self) -> Fallible<Operand> {
        let first = if self.more() { self.rest.chars().next() } else { None };
        let at = self.at();
        let second = self.rest.chars().nth(1);
        let term = match first {
            Some('"' | '`') => Term::Str(self.string()?),
            Some('\'') => {
                let bytes = self.string()?;
                let mut chars = std::str::from_utf8(&bytes).unwrap_or_default().chars();
                match (chars.next(), chars.next(), bytes.as_slice()) {
                    (Some(c), None, _) => Term::Int(u32::from(c).into()),
                    (_, _, [byte]) => Term::Int((*byte).into()),
                    _ => return Err(syntax(at, "single quotes hold one character; put strings in double quotes")),
                }
            }
            Some('(') => {
                self.take(1);
                let group = self.nested(|p| p.pipeline(1))?;
                self.rest = self.rest.trim_start_matches(SPACE);
                if !self.eat(")") {
                    return Err(self.unexpected("`)`"));
                }
                Term::Group(group)
            }
            Some('$') => {
                self.take(1);
                let name = self.word();
                Term::Variable(self.scope.slot(name, at)?)
            }
            Some('.') if !second.is_some_and(|c| c.is_ascii_digit()) => {
                self.take(usize::from(!second.is_some_and(is_word)));
                Term::Dot
            }
            Some('0'..='9' | '+' | '-' | '.') => self.number()?,
            Some(c) if is_word(c) => self.identifier()?,
            _ => return Err(self.unexpected("a value")),
        };
        let mut fields = Vec::new();
        while let Some(rest) = self.rest.strip_prefix('.').filter(|rest| rest.starts_with(is_word)) {
            self.rest = rest;
            self.count_part(at)?;
            fields.push(self.word().to_owned());
        }
        self.count_part(at)?;
        if !fields.is_empty() && self.rest.starts_with('-') && self.after_action().is_none() {
            return Err(syntax(self.at(), "a field's name cannot hold `-`; write `index . \"the-name\"`"));
        }
        Ok(Operand { at, term, fields })
    }

    fn string(&mut self) -> Fallible<Vec<u8>> {
        let (bytes, len) = literal::quoted(self.rest).map_err(|error| syntax(self.at(), error.to_string()))?;
        self.take(len);
        Ok(bytes)
    }

    fn number(&mut self) -> Fallible<Term> {
        let (at, mut previous) = (self.at(), 'e');
        let len = self.rest.find(|c: char| {
            let sign = matches!((std::mem::replace(&mut previous, c), c), ('e' | 'E', '+' | '-'));
            !(is_word(c) || c == '.' || sign)
        });
        let text = self.take(len.unwrap_or(self.rest.len()));
        let float =
            || text.replace('_', "").parse().ok().filter(|f: &f64| f.is_finite() && text.contains(['.', 'e', 'E']));
        (literal::integer(text).map(Term::Int))
            .or_else(|| float().map(Term::Float))
            .ok_or_else(|| syntax(at, format!("`{text}` is not a number that fits 64 bits")))
    }

    fn identifier(&mut self) -> Fallible<Term> {
        let at = self.at();
        Ok(match self.word() {
            "nil" => Term::Nil,
            word @ ("true" | "false") => Term::Bool(word == "true"),
            word @ ("and" | "or") => Term::Logic { until: word == "or" },
            name => match functions::find(name) {
                Ok(function) => {
                    self.functions.insert(name.to_owned());
                    Term::Function { name: name.to_owned(), function }
                }
                Err(functions::LookupError::Unknown(error)) => return Err(error.at(at)),
                Err(functions::LookupError::Unsupported(error)) => {
                    // The template is refused in the end, so any term that takes arguments can stand in.
                    self.unsupported.get_or_insert(error.at(at));
                    Term::Function { name: name.to_owned(), function: &functions::PLACEHOLDER }
                }
            },
        })
    }
}

/// Whether `operand` can be given `args` arguments.
fn check_call(operand: &Operand, args: usize) -> Fallible<()> {
    let is_method = !operand.fields.is_empty();
    match &operand.term {
        Term::Function { name, function } => function
            .check_arity(if is_method { 0 } else { args })
            .map_err(|error| syntax(operand.at, format!("{name} {error}"))),
        Term::Logic { .. } if args == 0 || is_method => Err(syntax(operand.at, "`and` and `or` need arguments")),
        Term::Logic { .. } => Ok(()),
        _ if args == 0 || is_method => Ok(()),
        _ => Err(syntax(operand.at, "this is not a function, so it takes no arguments")),
    }
}
