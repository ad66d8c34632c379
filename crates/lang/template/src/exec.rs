//! Walks a template's tree and writes its output.

use crate::error::{Fallible, RawError};
use crate::functions::Call;
use crate::state::{RenderState, STEP_COST, check_size};
use crate::syntax::{Definition, Operand, Pipeline, Statement, Term};
use crate::value::{ELEMENT_SIZE, Value};
use crate::{methods, printf};

pub(crate) fn render(run: &mut RenderState<'_>, definition: &Definition, dot: Value) -> Fallible<Vec<u8>> {
    run.spend(definition.slots * ELEMENT_SIZE)?;
    let mut frame = Frame { slots: vec![dot.clone(); 1], out: Vec::new() };
    frame.slots.resize(definition.slots, Value::Nil);
    frame.block(run, &definition.body, &dot)?;
    Ok(frame.out)
}

pub(crate) fn render_named(run: &mut RenderState<'_>, name: &str, dot: Value) -> Fallible<Vec<u8>> {
    run.spend(name.len())?;
    let definition = run.program.defined.get(name).ok_or_else(|| format!("no template is defined as {name:?}"))?;
    render(run, definition, dot)
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Frame {
    slots: Vec<Value>,
    out: Vec<u8>,
}

impl Frame {
    fn write(&mut self, run: &mut RenderState<'_>, bytes: &[u8]) -> Fallible<()> {
        check_size(self.out.len() + bytes.len())?;
        run.spend(bytes.len() + ELEMENT_SIZE / 2)?;
        self.out.extend(bytes);
        Ok(())
    }

    fn block(&mut self, run: &mut RenderState<'_>, body: &[Statement], dot: &Value) -> Fallible<Flow> {
        run.nested(|run| {
            for statement in body {
                let flow = self.statement(run, statement, dot)?;
                if flow != Flow::Next {
                    return Ok(flow);
                }
            }
            Ok(Flow::Next)
        })
    }

    fn statement(&mut self, run: &mut RenderState<'_>, statement: &Statement, dot: &Value) -> Fallible<Flow> {
        match statement {
            Statement::Text(text) => self.write(run, text.as_bytes())?,
            Statement::Action(pipeline) => self.action(run, pipeline, dot).map_err(|error| error.at(pipeline.at))?,
            Statement::Conditional { arms, otherwise } => {
                for arm in arms {
                    let value = self.assign(run, &arm.test, dot)?;
                    if value.is_true() {
                        return self.block(run, &arm.body, if arm.sets_dot { &value } else { dot });
                    }
                }
                return self.block(run, otherwise, dot);
            }
            Statement::Range { over, body, otherwise } => {
                if !self.range(run, over, body, dot).map_err(|error| error.at(over.at))? {
                    return self.block(run, otherwise, dot);
                }
            }
            Statement::Include { at, name, dot: argument } => {
                let dot = argument.as_ref().map_or(Ok(Value::Nil), |pipeline| self.assign(run, pipeline, dot))?;
                let text = run.step().and_then(|()| render_named(run, name, dot));
                text.and_then(|text| self.write(run, &text)).map_err(|error| error.at(*at))?;
            }
            Statement::Break => return Ok(Flow::Break),
            Statement::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn action(&mut self, run: &mut RenderState<'_>, pipeline: &Pipeline, dot: &Value) -> Fallible<()> {
        match self.assign(run, pipeline, dot)? {
            _ if !pipeline.targets.is_empty() => Ok(()),
            Value::Nil => self.write(run, b"<no value>"),
            value => {
                run.charge_deep(&value)?;
                self.write(run, &printf::show(&value))
            }
        }
    }

    /// Returns whether there was at least one element.
    fn range(&mut self, run: &mut RenderState<'_>, over: &Pipeline, body: &[Statement], dot: &Value) -> Fallible<bool> {
        let subject = self.assign(run, over, dot)?;
        let rounds: Box<dyn Iterator<Item = (Value, Value)>> = match &subject {
            Value::Nil => return Ok(false),
            Value::List(list) => Box::new(list.0.iter().enumerate().map(|(index, item)| (index.into(), item.clone()))),
            Value::Map(map) => Box::new(map.keyed(run.entries(map)?).into_iter()),
            Value::Int(count) if over.targets.len() < 2 => Box::new((0..*count).map(|n| (n.into(), n.into()))),
            Value::Int(_) => return Err("a range over a number sets only one variable".into()),
            other => return Err(format!("cannot range over a {}", other.kind()).into()),
        };
        let mut any = false;
        for (key, item) in rounds {
            any = true;
            run.step()?;
            for (slot, value) in over.targets.iter().rev().zip([item.clone(), key]) {
                self.slots[*slot] = value;
            }
            if self.block(run, body, &item)? == Flow::Break {
                break;
            }
        }
        Ok(any)
    }

    fn assign(&mut self, run: &mut RenderState<'_>, pipeline: &Pipeline, dot: &Value) -> Fallible<Value> {
        let mut piped = None;
        for command in &pipeline.commands {
            piped = Some(self.operand(run, &command.head, &command.args, piped, dot)?);
        }
        let value = piped.unwrap_or(Value::Nil);
        for slot in &pipeline.targets {
            self.slots[*slot] = value.clone();
        }
        Ok(value)
    }

    /// The arguments, and after them the piped value, go to the operand's last field, or else to its function.
    fn operand(
        &mut self,
        run: &mut RenderState<'_>,
        operand: &Operand,
        args: &[Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> Fallible<Value> {
        let place = |error: RawError| error.at(operand.at);
        run.spend(STEP_COST + args.len()).map_err(place)?;
        let mut values = Vec::with_capacity(args.len() + 1);
        for arg in args {
            let value = self.operand(run, arg, &[], None, dot)?;
            if matches!(operand.term, Term::Logic { until } if value.is_true() == until) {
                return Ok(value);
            }
            values.push(value);
        }
        values.extend(piped);
        let own = if operand.fields.is_empty() { values.as_slice() } else { &[] };
        let value = match &operand.term {
            Term::Dot => dot.clone(),
            Term::Nil => Value::Nil,
            Term::Bool(value) => (*value).into(),
            Term::Int(value) => (*value).into(),
            Term::Float(value) => (*value).into(),
            Term::Str(bytes) => run.spend(bytes.len()).map(|()| bytes.as_slice().into()).map_err(place)?,
            Term::Variable(slot) => self.slots[*slot].clone(),
            Term::Logic { .. } => own.last().cloned().unwrap_or(Value::Nil),
            Term::Group(pipeline) => run.nested(|run| self.assign(run, pipeline, dot)).map_err(place)?,
            Term::Function { name, function } => {
                function.call(&mut Call { run, args: own }).map_err(|error| place(error.inside(name)))?
            }
        };
        fields(run, value, &operand.fields, &values).map_err(place)
    }
}

fn fields(run: &mut RenderState<'_>, mut value: Value, names: &[String], args: &[Value]) -> Fallible<Value> {
    // As in Go, a chain that starts from nothing gives nothing, while one that meets nothing half-way fails.
    if matches!(value, Value::Nil) && !run.strict {
        return Ok(value);
    }
    for (index, name) in names.iter().enumerate() {
        let args = if index + 1 == names.len() { args } else { &[] };
        run.spend(ELEMENT_SIZE + name.len() + args.iter().filter_map(Value::bytes).map(<[u8]>::len).sum::<usize>())?;
        value = methods::select(&value, name, &mut Call { run, args })?;
    }
    Ok(value)
}
