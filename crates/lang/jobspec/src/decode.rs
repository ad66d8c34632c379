//! Walks a `job` block along the schema, evaluating arguments and expanding `dynamic` blocks.
//!
//! Invariant: it goes on after a mistake, so that one run reports several, and stops at a limit.

use std::collections::BTreeMap;

use hcl_edit::Span as _;
use hcl_edit::expr::Expression;
use hcl_edit::structure::{Attribute, Block, Body, Structure};
use serde_json::Value as Json;
use tarpan_text::parse_duration;

use crate::diagnostic::{RawError, RawErrorKind, Span};
use crate::error::{Subject, ValueError};
use crate::eval::Evaluator;
use crate::limits::{BASE_COST, MAX_DEPTH, MAX_DIAGNOSTICS};
use crate::schema::{self, Field, JOB, Kind, Object};
use crate::value::Value;

pub struct Decoded {
    pub job: Json,
    pub errors: Vec<RawError>,
    pub warnings: Vec<RawError>,
}

/// `is_from_json` says that the block was translated from the JSON syntax.
pub fn job(evaluator: &mut Evaluator, block: &Block, is_from_json: bool) -> Decoded {
    let mut decoder = Decoder { evaluator, is_from_json, errors: Vec::new(), warnings: Vec::new() };
    let job = decoder.block(&JOB, &SourceBlock::from(block), false).unwrap_or_else(|error| {
        decoder.errors.push(error);
        Json::Null
    });
    Decoded { job, errors: decoder.errors, warnings: decoder.warnings }
}

/// A block in the file, or one that a `dynamic` block made.
struct SourceBlock<'b> {
    name: &'b str,
    span: Span,
    labels: Vec<String>,
    body: &'b Body,
}

impl<'b> From<&'b Block> for SourceBlock<'b> {
    fn from(block: &'b Block) -> Self {
        let labels = block.labels.iter().map(|label| label.as_str().to_owned()).collect();
        Self { name: block.ident.as_str(), span: block.ident.span(), labels, body: &block.body }
    }
}

/// A block whose fields are being filled in.
struct PartialBlock<'b> {
    name: &'b str,
    schema: &'static schema::Block,
    values: Vec<Option<Json>>,
}

struct Decoder<'e, 'a> {
    evaluator: &'e mut Evaluator<'a>,
    is_from_json: bool,
    errors: Vec<RawError>,
    warnings: Vec<RawError>,
}

fn push_unique(errors: &mut Vec<RawError>, error: RawError) {
    if errors.len() < MAX_DIAGNOSTICS && !errors.iter().any(|known| known.span == error.span) {
        errors.push(error);
    }
}

impl Decoder<'_, '_> {
    /// Records a recoverable error and continues. Any other error is returned.
    fn record_error(&mut self, outcome: Result<(), RawError>) -> Result<(), RawError> {
        match outcome {
            Err(error) if error.kind == RawErrorKind::Recoverable => {
                self.evaluator.charge(error.span.clone(), 256 * BASE_COST)?;
                push_unique(&mut self.errors, error);
                Ok(())
            }
            other => other,
        }
    }

    fn block(
        &mut self,
        schema: &'static schema::Block,
        written: &SourceBlock,
        lenient: bool,
    ) -> Result<Json, RawError> {
        let SourceBlock { name, span, labels, body } = written;
        self.evaluator.charge(span.clone(), (schema.fields.len() + 1) * 4 * BASE_COST + labels.concat().len())?;
        let mut open = PartialBlock { name, schema, values: vec![None; schema.fields.len()] };
        match (schema.fields.iter().position(|field| matches!(field.kind, Kind::Label)), labels.as_slice()) {
            (Some(position), [label]) => open.values[position] = Some(label.as_str().into()),
            (Some(_), _) => {
                let error = RawError::new(span.clone(), format!("the {name} block needs one label"));
                return Err(error.hint(format!("write: {name} \"name\" {{")));
            }
            (None, _) => no_labels(written)?,
        }
        for item in body.iter() {
            let outcome = match item {
                Structure::Attribute(attribute) => {
                    match (open.field(attribute.key.as_str(), attribute.key.span()), lenient) {
                        (Err(unknown), true) => {
                            push_unique(&mut self.warnings, unknown);
                            Ok(())
                        }
                        (position, _) => position.and_then(|position| self.argument(&mut open, position, attribute)),
                    }
                }
                Structure::Block(block) if block.has_ident("dynamic") => self.dynamic(&mut open, block),
                Structure::Block(block) => self.nested(&mut open, &block.into()),
            };
            self.record_error(outcome)?;
        }

        let mut object = Object::new();
        for (field, mut value) in schema.fields.iter().zip(open.values) {
            if let (Kind::Keyed(_), Some(Json::Object(by_label))) = (field.kind, &mut value) {
                by_label.sort_keys();
            }
            if field.required && value.is_none() && !body.has_attribute(field.hcl) {
                return Err(RawError::new(
                    span.clone(),
                    format!("the {name} block needs the argument \"{}\"", field.hcl),
                ));
            }
            if let Some(value) = value.or_else(|| (!field.omitted).then(|| field.hcl_default())) {
                object.insert(field.json.into(), value);
            }
        }
        if let Some(finish) = schema.finish
            && let Some(warning) = finish(&mut object).map_err(|error| RawError::of(span.clone(), &error))?
        {
            push_unique(&mut self.warnings, RawError::new(span.clone(), warning));
        }
        Ok(object.into())
    }

    fn argument(&mut self, open: &mut PartialBlock, position: usize, attribute: &Attribute) -> Result<(), RawError> {
        let field = &open.schema.fields[position];
        let name = field.hcl;
        let is_free_block = matches!(field.kind, Kind::Free) && !self.is_from_json;
        if is_free_block || matches!(field.kind, Kind::One(_) | Kind::Many(_) | Kind::Keyed(_)) {
            let error = RawError::new(attribute.key.span(), format!("{name} is a block, not an argument"));
            return Err(error.hint(format!("write {name} {{ … }} without the =")));
        }
        let value = self.evaluator.eval_as(&attribute.value, |value| match value {
            Value::Null(_) => Ok(None),
            value => {
                convert(field.kind, value).map(Some).map_err(|error| error.within(Subject::Setting(name.to_owned())))
            }
        })?;
        value.map_or(Ok(()), |value| open.set_once(position, value, attribute.key.span()))
    }

    fn nested(&mut self, open: &mut PartialBlock, written: &SourceBlock) -> Result<(), RawError> {
        let position = open.field(written.name, written.span.clone())?;
        let Field { kind, lenient, hcl: name, .. } = open.schema.fields[position];
        let value = match kind {
            Kind::Many(schema) => {
                let value = self.block(schema, written, lenient)?;
                if let Json::Array(list) = open.values[position].get_or_insert(Json::Array(Vec::new())) {
                    list.push(value);
                }
                return Ok(());
            }
            Kind::Keyed(schema) => {
                let value = self.block(schema, written, lenient)?;
                let label = written.labels.concat();
                if let Json::Object(map) = open.values[position].get_or_insert(Object::new().into())
                    && map.insert(label.clone(), value).is_some()
                {
                    let message = format!("this block replaces an earlier {name} \"{label}\"");
                    push_unique(&mut self.warnings, RawError::new(written.span.clone(), message));
                }
                return Ok(());
            }
            Kind::One(schema) => self.block(schema, written, lenient)?,
            Kind::Free => {
                no_labels(written)?;
                let mut entries = self.free(written.body)?;
                entries.retain(|_, value| !value.is_null());
                entries.into()
            }
            Kind::TextMap => self.map(written, Kind::Text)?,
            Kind::TextsMap => self.map(written, Kind::Texts)?,
            _ => {
                let error = RawError::new(written.span.clone(), format!("{name} is an argument, not a block"));
                return Err(error.hint(format!("write {name} = …")));
            }
        };
        open.set_once(position, value, written.span.clone())
    }

    fn dynamic(&mut self, open: &mut PartialBlock, block: &Block) -> Result<(), RawError> {
        const ARGUMENTS: [&str; 3] = ["for_each", "iterator", "labels"];
        let span = block.ident.span();
        let malformed = || {
            RawError::new(span.clone(), "a dynamic block needs a label, for_each and one content block")
                .hint("the label names the blocks to make, as in: dynamic \"port\" {")
        };
        if let Some(key) = block.body.attributes().map(|a| &a.key).find(|key| !ARGUMENTS.contains(&key.as_str())) {
            let error = RawError::new(key.span(), format!("a dynamic block has no argument \"{}\"", key.as_str()));
            return Err(error.suggest(key.as_str(), ARGUMENTS).or_hint("move it into the content block"));
        }
        let argument = |name| block.body.get_attribute(name).map(|attribute| &attribute.value);
        let inner: Vec<_> = block.body.blocks().collect();
        let ([name], [content], Some(collection)) = (block.labels.as_slice(), inner.as_slice(), argument("for_each"))
        else {
            return Err(malformed());
        };
        if !content.has_ident("content") {
            return Err(malformed());
        }
        let name = name.as_str();
        open.field(name, span.clone())?;
        let iterator = match argument("iterator") {
            None => name,
            Some(Expression::Variable(iterator)) => iterator.as_str(),
            Some(other) => return Err(RawError::new(other.span(), "an iterator is a name, without quotes")),
        };
        for (key, value) in self.evaluator.pairs(collection)? {
            self.evaluator.bind(iterator, Value::map([("key".into(), key), ("value".into(), value)].into()));
            let texts = |labels: &Value| labels.items()?.iter().map(|label| Ok(label.to_text()?.to_string())).collect();
            let labels = argument("labels").map_or(Ok(Vec::new()), |labels| self.evaluator.eval_as(labels, texts));
            let outcome = labels.and_then(|labels| {
                self.nested(open, &SourceBlock { name, span: span.clone(), labels, body: &content.body })
            });
            self.evaluator.unbind();
            outcome?;
        }
        Ok(())
    }

    /// A block such as `env`, whose arguments have any names and one kind.
    fn map(&mut self, written: &SourceBlock, kind: Kind) -> Result<Json, RawError> {
        no_labels(written)?;
        if let Some(inner) = written.body.blocks().next() {
            let error = RawError::new(inner.ident.span(), format!("{} holds arguments, not blocks", written.name));
            return Err(error.hint(format!("to compute them, write {} = {{ for … }}", written.name)));
        }
        let mut entries = Object::new();
        for Attribute { key, value, .. } in written.body.attributes() {
            self.evaluator.charge(key.span(), key.len() + 4 * BASE_COST)?;
            let value = self.evaluator.eval_as(value, |value| convert(kind, value));
            let outcome = value.map(|value| drop(entries.insert(key.as_str().to_owned(), value)));
            self.record_error(outcome)?;
        }
        entries.sort_keys();
        Ok(entries.into())
    }

    /// A body without a schema. Blocks become lists of objects, and their labels keys.
    fn free(&mut self, body: &Body) -> Result<Object, RawError> {
        let mut entries = Object::new();
        for Attribute { key, value: expr, .. } in body.attributes() {
            self.evaluator.charge(key.span(), key.len() + 4 * BASE_COST)?;
            let value = match (self.evaluator.eval_as(expr, |value| Ok(value.to_json()))?, expr) {
                (object, Expression::Object(_)) => vec![object].into(),
                (other, _) => other,
            };
            entries.insert(key.as_str().to_owned(), value);
        }
        let mut blocks: BTreeMap<&str, Vec<Json>> = BTreeMap::new();
        for block in body.blocks() {
            let names: usize = block.labels.iter().map(|label| label.as_str().len() + 8 * BASE_COST).sum();
            self.evaluator.charge(block.ident.span(), names + block.ident.len() + 8 * BASE_COST)?;
            if block.labels.len() > MAX_DEPTH / 16 {
                return Err(RawError::new(
                    block.ident.span(),
                    format!("a block has at most {} labels", MAX_DEPTH / 16),
                ));
            }
            let under = |inner: Json, label: &str| Object::from_iter([(label.to_owned(), vec![inner].into())]).into();
            let value =
                block.labels.iter().rev().map(|label| label.as_str()).fold(self.free(&block.body)?.into(), under);
            blocks.entry(block.ident.as_str()).or_default().push(value);
        }
        entries.extend(blocks.into_iter().map(|(name, list)| (name.to_owned(), list.into())));
        entries.sort_keys();
        Ok(entries)
    }
}

impl PartialBlock<'_> {
    fn field(&self, name: &str, span: Span) -> Result<usize, RawError> {
        let names = || self.schema.fields.iter().map(|field| field.hcl);
        names().position(|known| known == name && !name.is_empty()).ok_or_else(|| {
            let error = RawError::new(span, format!("the {} block has no \"{name}\"", self.name));
            let parents = schema::blocks_with(name);
            match parents.as_slice() {
                [] if self.name == "task" => {
                    error.suggest(name, names()).or_hint("a driver's settings belong in the config block")
                }
                [] => error.suggest(name, names()),
                _ => error.suggest(name, names()).or_hint(format!("{name} belongs in: {}", parents.join(", "))),
            }
        })
    }

    fn set_once(&mut self, position: usize, value: Json, span: Span) -> Result<(), RawError> {
        if self.values[position].replace(value).is_some() {
            let message = format!("the {} block takes {} only once", self.name, self.schema.fields[position].hcl);
            return Err(RawError::new(span, message).hint("merge the two"));
        }
        Ok(())
    }
}

fn no_labels(written: &SourceBlock) -> Result<(), RawError> {
    if written.labels.is_empty() {
        return Ok(());
    }
    let error = RawError::new(written.span.clone(), format!("the {} block takes no label here", written.name));
    Err(error.hint(format!("write: {} {{", written.name)))
}

fn convert(kind: Kind, value: &Value) -> Result<Json, ValueError> {
    let list = |kind| value.items()?.iter().map(|item| convert(kind, item)).collect();
    let map = |kind| {
        let entry = |(key, item): (&String, _)| match convert(kind, item) {
            Ok(item) => Ok((key.clone(), item)),
            Err(error) => Err(error.within(Subject::Setting(key.clone()))),
        };
        value.entries()?.iter().map(entry).collect::<Result<Object, ValueError>>().map(Json::Object)
    };
    match (kind, value) {
        (Kind::Duration, Value::String(text)) => Ok(parse_duration(text)?.into()),
        (Kind::Int | Kind::Duration, _) => value.to_int().map(Json::from),
        (Kind::Bool, _) => value.to_bool().map(Json::from),
        (Kind::Texts, _) => list(Kind::Text),
        (Kind::Ints, _) => list(Kind::Int),
        (Kind::Free, _) => {
            let set = value.entries()?.iter().filter(|(_, item)| !item.is_null());
            Ok(Json::Object(set.map(|(key, item)| (key.clone(), item.to_json())).collect()))
        }
        (Kind::TextMap, _) => map(Kind::Text),
        (Kind::TextsMap, _) => map(Kind::Texts),
        _ => value.to_text().map(|text| Json::from(&*text)),
    }
}
