//! Reads a filter's text. `not` binds tighter than `and`, and `and` tighter than `or`.

use regex::RegexBuilder;
use regex_syntax::hir::{Hir, HirKind};

use super::{Expression, FilterError, Names, Selector, Test};

const MAX_BYTES: usize = 8 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_PATTERNS: usize = 32;
const MAX_PATTERN_MEMORY: usize = 1 << 20;

type Result<T> = std::result::Result<T, FilterError>;

pub(super) fn parse(text: &str) -> Result<(Expression, Vec<String>)> {
    if text.len() > MAX_BYTES {
        return Err(FilterError(format!("it is longer than {MAX_BYTES} bytes")));
    }
    let mut parser = Parser { text, rest: text, depth: 0, patterns: 0, roots: Vec::new() };
    let expression = parser.or()?;
    if !parser.rest.trim_start().is_empty() {
        return Err(parser.expected("`and`, `or` or the end"));
    }
    parser.roots.sort_unstable();
    parser.roots.dedup();
    Ok((expression, parser.roots))
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
    patterns: usize,
    roots: Vec<String>,
}

/// What stands on one side of an operator, before it is known whether that is a selector or a value.
enum Operand {
    Literal(String),
    Path(Vec<String>),
}

impl Operand {
    fn into_value(self) -> String {
        match self {
            Self::Literal(text) => text,
            Self::Path(parts) => parts.join("."),
        }
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '/' | '-')
}

fn negated_if(negate: bool, expression: Expression) -> Expression {
    if negate { Expression::Not(Box::new(expression)) } else { expression }
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Result<Expression> {
        let mut terms = vec![self.and()?];
        while self.keyword("or") {
            terms.push(self.and()?);
        }
        Ok(Expression::Or(terms))
    }

    fn and(&mut self) -> Result<Expression> {
        let mut terms = vec![self.term()?];
        while self.keyword("and") {
            terms.push(self.term()?);
        }
        Ok(Expression::And(terms))
    }

    fn term(&mut self) -> Result<Expression> {
        let mut negate = false;
        while self.keyword("not") {
            negate = !negate;
        }
        let term = if self.symbol("(") {
            self.nested(")")?
        } else if self.keyword("any") {
            self.quantified(false)?
        } else if self.keyword("all") {
            self.quantified(true)?
        } else {
            self.comparison()?
        };
        Ok(negated_if(negate, term))
    }

    fn nested(&mut self, close: &str) -> Result<Expression> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(FilterError(format!("it nests deeper than {MAX_DEPTH} levels")));
        }
        let inner = self.or()?;
        self.depth -= 1;
        self.require(close)?;
        Ok(inner)
    }

    fn quantified(&mut self, all: bool) -> Result<Expression> {
        let collection = self.operand().and_then(|operand| self.selector(operand))?;
        if !self.keyword("as") {
            return Err(self.expected("`as`"));
        }
        let first = self.name()?;
        let names = if self.symbol(",") { Names::Two(first, self.name()?) } else { Names::One(first) };
        self.require("{")?;
        Ok(Expression::Quantified { all, collection, names, body: Box::new(self.nested("}")?) })
    }

    fn comparison(&mut self) -> Result<Expression> {
        let left = self.operand()?;
        let (negate, test) = if self.symbol("==") {
            (false, Test::Equals(self.value()?))
        } else if self.symbol("!=") {
            (true, Test::Equals(self.value()?))
        } else if self.keyword("is") {
            (self.keyword("not"), self.empty_or_nil()?)
        } else {
            let negate = self.keyword("not");
            if self.keyword("in") {
                let selector = self.operand().and_then(|operand| self.selector(operand))?;
                return Ok(negated_if(negate, Expression::Test(selector, Test::Contains(left.into_value()))));
            } else if self.keyword("contains") {
                (negate, Test::Contains(self.value()?))
            } else if self.keyword("matches") {
                (negate, self.pattern()?)
            } else {
                return Err(self.expected("`==`, `!=`, `is`, `in`, `contains` or `matches`"));
            }
        };
        Ok(negated_if(negate, Expression::Test(self.selector(left)?, test)))
    }

    fn empty_or_nil(&mut self) -> Result<Test> {
        if self.keyword("empty") {
            Ok(Test::Empty)
        } else if self.keyword("nil") {
            Ok(Test::Nil)
        } else {
            Err(self.expected("`empty` or `nil`"))
        }
    }

    fn pattern(&mut self) -> Result<Test> {
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err(FilterError(format!("it has more than {MAX_PATTERNS} regular expressions")));
        }
        let text = self.value()?;
        let pattern = RegexBuilder::new(&text).size_limit(MAX_PATTERN_MEMORY).build();
        let pattern = pattern.map_err(|error| FilterError(error.to_string()))?;
        let parsed = regex_syntax::parse(&text).map_err(|error| FilterError(error.to_string()))?;
        Ok(Test::Matches(pattern, states(&parsed)))
    }

    /// A quoted selector is a JSON pointer.
    fn selector(&mut self, operand: Operand) -> Result<Selector> {
        let parts = match operand {
            Operand::Path(parts) => parts,
            Operand::Literal(text) => match text.strip_prefix('/') {
                Some(pointer) => pointer.split('/').map(|part| part.replace("~1", "/").replace("~0", "~")).collect(),
                None => return Err(FilterError(format!("{text:?} is a value, but a field's name must stand there"))),
            },
        };
        self.roots.extend(parts.first().cloned());
        Ok(Selector(parts))
    }

    fn value(&mut self) -> Result<String> {
        self.operand().map(Operand::into_value)
    }

    fn operand(&mut self) -> Result<Operand> {
        self.rest = self.rest.trim_start();
        if self.rest.starts_with(['"', '`']) {
            return self.string().map(Operand::Literal);
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            return Ok(Operand::Literal(self.take_while(|c| is_name_char(c) || c == '.').to_owned()));
        }
        let mut parts = vec![self.name()?];
        loop {
            if let Some(rest) = self.rest.strip_prefix('.') {
                self.rest = rest;
                parts.push(self.name()?);
            } else if self.symbol("[") {
                parts.push(self.value_in_brackets()?);
            } else {
                return Ok(Operand::Path(parts));
            }
        }
    }

    fn value_in_brackets(&mut self) -> Result<String> {
        self.rest = self.rest.trim_start();
        let key = if self.rest.starts_with(['"', '`']) { self.string()? } else { self.name()? };
        self.require("]")?;
        Ok(key)
    }

    /// Between backticks nothing is escaped.
    fn string(&mut self) -> Result<String> {
        let mut chars = self.rest.chars();
        let quote = chars.next();
        let mut text = String::new();
        while let Some(c) = chars.next() {
            match c {
                _ if Some(c) == quote => {
                    self.rest = chars.as_str();
                    return Ok(text);
                }
                '\\' if quote == Some('"') => text.push(escaped(&mut chars).ok_or_else(|| {
                    FilterError("a string has an unknown escape; write `\\\\` for a backslash, or use backticks".into())
                })?),
                _ => text.push(c),
            }
        }
        Err(self.expected("a string that ends"))
    }

    fn name(&mut self) -> Result<String> {
        self.rest = self.rest.trim_start();
        match self.take_while(is_name_char) {
            "" => Err(self.expected("a name or a value")),
            name => Ok(name.to_owned()),
        }
    }

    fn take_while(&mut self, wanted: fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn keyword(&mut self, word: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(word);
        let rest = rest.filter(|rest| !rest.starts_with(|c| is_name_char(c) || c == '.'));
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, symbol: &str) -> Result<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn expected(&self, what: &str) -> FilterError {
        let column = self.text.chars().count() - self.rest.trim_start().chars().count() + 1;
        FilterError(format!("expected {what} at column {column}"))
    }
}

/// The size of a pattern with its repetitions written out. The parser bounds its depth.
fn states(pattern: &Hir) -> usize {
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(it) => states(&it.sub).saturating_mul(it.max.unwrap_or(it.min).max(1) as usize),
        other => other.subs().iter().map(states).fold(1, usize::saturating_add),
    }
}

fn escaped(chars: &mut std::str::Chars<'_>) -> Option<char> {
    let digits = match chars.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        c @ ('"' | '\\') => return Some(c),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return None,
    };
    char::from_u32((0..digits).try_fold(0, |code, _| Some(code << 4 | chars.next()?.to_digit(16)?))?)
}
