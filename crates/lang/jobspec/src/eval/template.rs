//! Quoted strings and heredocs: interpolation, `%{ if }` and `%{ for }`, strip markers and `<<-` indentation.
//!
//! A template is first laid out flat, a heredoc's text line by line, because `~` and `<<-` act on lines of the source
//! and ignore how directives nest.

use std::ops::Range;

use hcl_edit::Span as _;
use hcl_edit::expr::Expression;
use hcl_edit::parser::parse_expr;
use hcl_edit::template::{Directive, Element, ForTemplateExpr, HeredocTemplate, StringTemplate, Strip};

use super::Evaluator;
use crate::diagnostic::{RawError, Span};
use crate::limits::{BASE_COST, check_size};
use crate::value::Value;

enum Segment<'e> {
    Text(String),
    Value(&'e Expression),
    If {
        condition: &'e Expression,
        then: Range<usize>,
        otherwise: Range<usize>,
    },
    For {
        each: &'e ForTemplateExpr,
        body: Range<usize>,
    },
    /// `else`, `endif` or `endfor`.
    Marker,
}

struct Layout<'e, 't> {
    file: &'t str,
    is_heredoc: bool,
    /// The number of open directives.
    depth: usize,
    segments: Vec<Segment<'e>>,
    strip_next: bool,
}

impl<'e, 't> Layout<'e, 't> {
    fn new(file: &'t str, is_heredoc: bool) -> Self {
        Self { file, is_heredoc, depth: 0, segments: Vec::new(), strip_next: false }
    }

    fn text(&mut self, text: &str) {
        let text = if std::mem::take(&mut self.strip_next) { text.trim_start() } else { text };
        self.segments.push(Segment::Text(text.to_owned()));
    }

    /// Adds anything but text, and returns its position.
    fn tag(&mut self, segment: Segment<'e>, strip: Strip) -> usize {
        if let (true, Some(Segment::Text(text))) = (strip.strip_start(), self.segments.last_mut()) {
            text.truncate(text.trim_end().len());
        }
        self.strip_next = strip.strip_end();
        self.segments.push(segment);
        self.segments.len() - 1
    }

    fn add(&mut self, elements: impl Iterator<Item = &'e Element>) -> Range<usize> {
        let start = self.segments.len();
        for element in elements {
            match element {
                Element::Literal(literal) => match literal.span().and_then(|at| self.file.get(at)) {
                    Some(raw) if self.is_heredoc => {
                        let raw = raw.replace("$${", "${").replace("%%{", "%{");
                        raw.split_inclusive('\n').for_each(|line| self.text(line));
                    }
                    // Inside a directive the parser leaves escapes such as `\n` as they are written.
                    Some(raw) if self.depth > 0 && raw.contains('\\') => match parse_expr(&format!("\"{raw}\"")) {
                        Ok(Expression::String(text)) => self.text(text.as_str()),
                        _ => self.text(literal.as_str()),
                    },
                    _ => self.text(literal.as_str()),
                },
                Element::Interpolation(value) => {
                    self.tag(Segment::Value(&value.expr), value.strip);
                }
                Element::Directive(directive) => {
                    self.depth += 1;
                    self.directive(directive);
                    self.depth -= 1;
                }
            }
        }
        start..self.segments.len()
    }

    fn directive(&mut self, directive: &'e Directive) {
        match directive {
            Directive::If(directive) => {
                let at = self.tag(Segment::Marker, directive.if_expr.strip);
                let then = self.add(directive.if_expr.template.iter());
                let mut otherwise = then.end..then.end;
                if let Some(branch) = &directive.else_expr {
                    self.tag(Segment::Marker, branch.strip);
                    otherwise = self.add(branch.template.iter());
                }
                self.tag(Segment::Marker, directive.endif_expr.strip);
                self.segments[at] = Segment::If { condition: &directive.if_expr.cond_expr, then, otherwise };
            }
            Directive::For(directive) => {
                let at = self.tag(Segment::Marker, directive.for_expr.strip);
                let body = self.add(directive.for_expr.template.iter());
                self.tag(Segment::Marker, directive.endfor_expr.strip);
                self.segments[at] = Segment::For { each: &directive.for_expr, body };
            }
        }
    }

    /// Removes the indentation that all lines but the blank ones share.
    fn dedent(&mut self) {
        let mut lines = Vec::new();
        let mut shared = usize::MAX;
        let mut starts_line = true;
        for segment in &mut self.segments {
            let Segment::Text(text) = segment else {
                if std::mem::take(&mut starts_line) {
                    return;
                }
                continue;
            };
            let ends_line = text.ends_with('\n');
            if starts_line && !(ends_line && text.trim().is_empty()) {
                shared = shared.min(text.chars().take_while(|c| c.is_whitespace()).count());
                lines.push(text);
            }
            starts_line = ends_line;
        }
        for line in lines {
            *line = line.chars().skip(shared).collect();
        }
    }
}

impl Evaluator<'_> {
    pub(super) fn quoted(&mut self, template: &StringTemplate) -> Result<Value, RawError> {
        if let (1, Some(Element::Interpolation(only))) = (template.len(), template.get(0)) {
            return self.eval(&only.expr);
        }
        for element in template.iter() {
            if let Element::Literal(literal) = element {
                self.on_one_line(literal.span())?;
            }
        }
        let mut layout = Layout::new(self.text, false);
        layout.add(template.iter());
        self.render(&layout.segments, template.span())
    }

    pub(super) fn heredoc(&mut self, heredoc: &HeredocTemplate, span: Span) -> Result<Value, RawError> {
        let mut layout = Layout::new(self.text, true);
        layout.add(heredoc.template.iter());
        if self.source(span.clone()).starts_with("<<-") {
            layout.dedent();
        }
        self.render(&layout.segments, span)
    }

    fn render(&mut self, segments: &[Segment], span: Span) -> Result<Value, RawError> {
        self.charge(span.clone(), self.source(span.clone()).len())?;
        let mut out = String::new();
        self.write(segments, 0..segments.len(), &mut out, &span)?;
        Ok(out.into())
    }

    fn write(
        &mut self,
        segments: &[Segment],
        mut range: Range<usize>,
        out: &mut String,
        span: &Span,
    ) -> Result<(), RawError> {
        while let Some(position) = range.next() {
            self.charge(span.clone(), BASE_COST)?;
            match &segments[position] {
                Segment::Text(text) => {
                    self.charge(span.clone(), text.len())?;
                    out.push_str(text);
                }
                Segment::Value(expr) => out.push_str(&self.eval_as(expr, Value::to_text)?),
                Segment::If { condition, then, otherwise } => {
                    let branch = if self.eval_as(condition, Value::to_bool)? { then } else { otherwise };
                    self.write(segments, branch.clone(), out, span)?;
                    range.start = otherwise.end;
                }
                Segment::For { each, body } => {
                    let names = (each.key_var.as_ref().map(|name| name.as_str()), each.value_var.as_str());
                    self.each(names, &each.collection_expr, |this| this.write(segments, body.clone(), out, span))?;
                    range.start = body.end;
                }
                Segment::Marker => {}
            }
            check_size(out.len()).map_err(|limit| RawError::limit(span.clone(), limit.to_string()))?;
        }
        Ok(())
    }
}
