//! Rewrites the constructs that jaq runs in another way than jq into ones that it runs alike.
//!
//! Invariant: no assignment is left. The variables that are added have names that no filter can write.

use jaq_core::{
    load::{
        lex::StrPart,
        parse::{self, BinaryOp, Def, Pattern},
    },
    ops::Math,
    path::{Opt, Part, Path},
};

type Term<'a> = parse::Term<&'a str>;

const BOUND: &str = "$ bound";

pub fn definition(def: Def<&str>) -> Def<&str> {
    Def { body: term(def.body), ..def }
}

fn term(written: Term<'_>) -> Term<'_> {
    match written {
        Term::Var("$ENV") => Term::Call("env", Vec::new()),
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) => written,
        Term::Str(format, parts) => interpolation(format, parts),
        Term::Arr(items) => Term::Arr(items.map(|items| term(*items).into())),
        Term::Obj(fields) => Term::Obj(fields.into_iter().map(|(key, value)| (term(key), value.map(term))).collect()),
        Term::Neg(operand) => Term::Neg(term(*operand).into()),
        Term::BinOp(left, operator, right) => operation(term(*left), operator, term(*right)),
        Term::Label(name, body) => Term::Label(name, term(*body).into()),
        Term::Fold(kind, source, names, steps) => {
            Term::Fold(kind, term(*source).into(), pattern(names), fold(kind, steps.into_iter().map(term).collect()))
        }
        Term::TryCatch(body, handler) => Term::TryCatch(term(*body).into(), handler.map(|it| term(*it).into())),
        Term::IfThenElse(arms, otherwise) => Term::IfThenElse(
            arms.into_iter().map(|(test, body)| (term(test), term(body))).collect(),
            otherwise.map(|it| term(*it).into()),
        ),
        Term::Def(defs, body) => Term::Def(defs.into_iter().map(definition).collect(), term(*body).into()),
        Term::Call(name, arguments) => Term::Call(name, arguments.into_iter().map(term).collect()),
        Term::Path(start, Path(steps)) => steps.into_iter().fold(term(*start), step),
    }
}

fn pattern(written: Pattern<&str>) -> Pattern<&str> {
    match written {
        Pattern::Var(_) => written,
        Pattern::Arr(items) => Pattern::Arr(items.into_iter().map(pattern).collect()),
        Pattern::Obj(fields) => Pattern::Obj(fields.into_iter().map(|(key, it)| (term(key), pattern(it))).collect()),
    }
}

fn binary<'a>(left: Term<'a>, operator: BinaryOp<&'a str>, right: Term<'a>) -> Term<'a> {
    Term::BinOp(left.into(), operator, right.into())
}

fn pipe<'a>(left: Term<'a>, right: Term<'a>) -> Term<'a> {
    binary(left, BinaryOp::Pipe(None), right)
}

fn collected(outputs: Term<'_>) -> Term<'_> {
    Term::Arr(Some(outputs.into()))
}

/// `outer as $x | body($x)`. In jq, the outputs of the last operand make the outer loop.
fn for_each<'a>(outer: Term<'a>, body: impl FnOnce(Term<'a>) -> Term<'a>) -> Term<'a> {
    match &outer {
        Term::Num(_) | Term::Var(_) => body(outer),
        Term::Str(_, parts) if !parts.iter().any(|part| matches!(part, StrPart::Term(_))) => body(outer),
        _ => binary(outer, BinaryOp::Pipe(Some(Pattern::Var(BOUND))), body(Term::Var(BOUND))),
    }
}

fn operation<'a>(left: Term<'a>, operator: BinaryOp<&'a str>, right: Term<'a>) -> Term<'a> {
    let update = |places, filter| Term::Call("_update", vec![collected(Term::Call("path", vec![places])), filter]);
    match operator {
        BinaryOp::Update => update(left, right),
        BinaryOp::Assign => for_each(right, |new| update(left, new)),
        BinaryOp::UpdateMath(math) => for_each(right, |it| update(left, binary(Term::Id, BinaryOp::Math(math), it))),
        BinaryOp::UpdateAlt => for_each(right, |it| update(left, binary(Term::Id, BinaryOp::Alt, it))),
        BinaryOp::Math(_) | BinaryOp::Cmp(_) => for_each(right, |right| binary(left, operator, right)),
        BinaryOp::Pipe(names) => binary(left, BinaryOp::Pipe(names.map(pattern)), right),
        BinaryOp::Comma | BinaryOp::Alt | BinaryOp::Or | BinaryOp::And => binary(left, operator, right),
    }
}

fn step<'a>(before: Term<'a>, (part, is_optional): (Part<Term<'a>>, Opt)) -> Term<'a> {
    let take = |part| Term::Path(before.into(), Path(vec![(part, is_optional)]));
    match part {
        Part::Index(index) => for_each(term(index), |index| take(Part::Index(index))),
        Part::Range(from, to) => take(Part::Range(from.map(term), to.map(term))),
    }
}

/// A sum of strings that have one interpolation each.
fn interpolation<'a>(format: Option<&'a str>, parts: Vec<StrPart<&'a str, Term<'a>>>) -> Term<'a> {
    let mut pieces = vec![Vec::new()];
    for part in parts {
        match part {
            StrPart::Term(inner) => pieces.push(vec![StrPart::Term(term(inner))]),
            text => pieces.last_mut().into_iter().for_each(|last| last.push(text.clone())),
        }
    }
    let strings = pieces.into_iter().map(|piece| Term::Str(format, piece));
    strings.reduce(|left, right| operation(left, BinaryOp::Math(Math::Add), right)).unwrap_or_default()
}

/// In jq, the state after a step is its last output, or `null`. So `foreach` keeps all outputs of the step as its state.
fn fold<'a>(kind: &str, mut steps: Vec<Term<'a>>) -> Vec<Term<'a>> {
    let last = || Term::Call("_last", Vec::new());
    if kind == "foreach" && steps.len() == 2 {
        steps.push(Term::Id);
    }
    match (kind, steps.as_slice()) {
        ("reduce", [start, update]) => vec![start.clone(), pipe(collected(update.clone()), last())],
        ("foreach", [start, update, extract]) => vec![
            pipe(start.clone(), collected(Term::Id)),
            pipe(last(), collected(update.clone())),
            pipe(step(Term::Id, (Part::Range(None, None), Opt::Essential)), extract.clone()),
        ],
        _ => steps,
    }
}
