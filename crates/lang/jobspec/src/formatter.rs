//! Lays HCL out as `nomad fmt` does.
//!
//! Invariant: only the blanks between tokens change. No line is joined or split, and line ends stay as they are.

use unicode_segmentation::UnicodeSegmentation;

use crate::diagnostic::{Diagnostic, Error, RawError};
use crate::limits::MAX_FILE;
use crate::syntax::tokens::{Kind, Tokens};
use crate::syntax::{self, Source};

/// One long name pads every line that is aligned with it.
const MAX_PADDING: usize = 4 * MAX_FILE;

/// Formats any file in HCL2's syntax, whatever its blocks mean. `name` appears in errors only.
pub fn format(name: &str, text: &str) -> Result<String, Error> {
    Source::new(name, text)?.parse_body()?;
    // A bare carriage return is no line end to other tools.
    let text = if text.contains('\n') { tarpan_text::strip_bom(text).to_owned() } else { syntax::clean(text) };
    let source = Source::verbatim(name, text);
    let (mut words, trailing_blanks) = words(&source.text).map_err(|error| source.diagnose(error))?;

    let mut lines: Vec<_> = words.split_inclusive_mut(Word::ends_line).map(Line::new).collect();
    indent(&mut lines);
    lines.iter_mut().for_each(Line::space);
    align(&mut lines, |line| line.assignment);
    align(&mut lines, |line| line.comment);

    if words.iter().map(|word| word.spaces).sum::<usize>() > MAX_PADDING {
        return Err(Diagnostic::about(name, format!("aligning it takes more than {} MiB", MAX_PADDING >> 20)).into());
    }
    let mut out = String::with_capacity(source.text.len());
    for word in &words {
        out.extend(std::iter::repeat_n(' ', word.spaces));
        out.push_str(word.text);
    }
    out.extend(std::iter::repeat_n(' ', trailing_blanks));
    Ok(out)
}

/// A token, and the spaces before it.
struct Word<'t> {
    kind: Kind,
    text: &'t str,
    spaces: usize,
}

/// Also gives the number of blanks after the last.
fn words(text: &str) -> Result<(Vec<Word<'_>>, usize), RawError> {
    let (mut tokens, mut words, mut end) = (Tokens::of_file(text), Vec::new(), 0);
    while let Some(token) = tokens.read()? {
        end = token.span.end;
        words.push(Word { kind: token.kind, text: &text[token.span], spaces: 0 });
    }
    Ok((words, text.len() - end))
}

impl Word<'_> {
    fn is(&self, symbol: &str) -> bool {
        self.kind == Kind::Symbol && self.text == symbol
    }

    fn ends_line(&self) -> bool {
        matches!(self.kind, Kind::Newline | Kind::Comment) && self.text.ends_with('\n')
    }

    /// 1 if it opens a bracket of any kind, and -1 if it closes one.
    fn nesting(&self) -> isize {
        match (self.kind, self.text) {
            (Kind::OpenTemplate, _) | (Kind::Symbol, "{" | "[" | "(") => 1,
            (Kind::CloseTemplate, _) | (Kind::Symbol, "}" | "]" | ")") => -1,
            _ => 0,
        }
    }

    /// Whether a `-` after it is a sign.
    fn awaits_operand(&self) -> bool {
        self.kind == Kind::Symbol && self.nesting() >= 0 && !matches!(self.text, "." | "..." | "=>" | "::")
    }
}

/// A heredoc's text belongs to the line that opens it.
struct Line<'w, 't> {
    words: &'w mut [Word<'t>],
    /// Where the `=` is, if its value ends on this line.
    assignment: Option<usize>,
    /// Where a comment after other words is.
    comment: Option<usize>,
}

impl<'w, 't> Line<'w, 't> {
    fn new(words: &'w mut [Word<'t>]) -> Self {
        let comment = Some(words.len() - 1).filter(|last| *last > 0 && words[*last].kind == Kind::Comment);
        let equals = (1..words.len()).find(|at| words[*at].is("="));
        let assignment = equals.filter(|at| words[*at..].iter().map(Word::nesting).sum::<isize>() == 0);
        Self { words, assignment, comment }
    }

    /// How many more brackets it opens than it closes.
    fn nesting(&self) -> isize {
        let lead = &self.words[..self.assignment.unwrap_or(self.words.len())];
        lead.iter().take_while(|word| word.kind != Kind::OpenHeredoc).map(Word::nesting).sum()
    }

    fn space(&mut self) {
        for at in 1..self.words.len() {
            let before = at.checked_sub(2).map(|before| &self.words[before]);
            self.words[at].spaces = usize::from(has_space(before, &self.words[at - 1], &self.words[at]));
        }
    }

    fn width_before(&self, end: usize) -> usize {
        self.words[..end].iter().map(|word| word.spaces + word.text.graphemes(true).count()).sum()
    }
}

/// A line that opens brackets adds one level, however many it opens.
fn indent(lines: &mut [Line]) {
    let mut levels: Vec<usize> = Vec::new();
    for line in lines.iter_mut().filter(|line| line.words[0].kind != Kind::Newline) {
        let nesting = line.nesting();
        let mut closed = nesting.min(0).unsigned_abs();
        while closed > 0
            && let Some(open) = levels.pop()
        {
            if open > closed {
                levels.push(open - closed);
            }
            closed = closed.saturating_sub(open);
        }
        line.words[0].spaces = 2 * levels.len();
        if nesting > 0 {
            levels.push(nesting.unsigned_abs());
        }
    }
}

/// Puts one word of each line in the same column, in each run of lines that have such a word.
fn align(lines: &mut [Line], word: fn(&Line) -> Option<usize>) {
    for run in lines.split_mut(|line| word(line).is_none()) {
        let cells: Vec<_> = run.iter().filter_map(|line| word(line).map(|at| (at, line.width_before(at)))).collect();
        let widest = cells.iter().map(|(_, width)| *width).max().unwrap_or(0);
        for (line, (at, width)) in run.iter_mut().zip(cells) {
            line.words[at].spaces = widest - width + 1;
        }
    }
}

/// Whether a space goes between `left` and `right`. The first rule that applies decides.
fn has_space(before: Option<&Word>, left: &Word, right: &Word) -> bool {
    use Kind::*;
    match (left.kind, right.kind) {
        (_, Newline) => false,
        (Name, _) if right.is("(") || right.is("::") => false,
        (_, Name) if left.is("::") => false,
        _ if left.is(".") || right.is(".") || right.is(",") || right.is("...") => false,
        _ if left.is(",") => true,
        (Literal | OpenQuote | OpenHeredoc, _) | (_, Literal | CloseQuote | CloseHeredoc) => false,
        (Name, _) if left.text == "in" && before.is_some_and(|before| before.kind == Name) => true,
        _ if right.is("[") && (matches!(left.kind, Name | Number) || left.nesting() < 0) => false,
        _ if left.is("!") => false,
        _ if left.is("-") => before.is_some_and(|before| !before.awaits_operand()),
        _ if left.is("{") || right.is("}") => !(left.is("{") && right.is("}")),
        (OpenTemplate, _) if right.is("{") => true,
        (_, CloseTemplate) if left.is("}") => true,
        (CloseTemplate, OpenTemplate) => false,
        _ => left.nesting() <= 0 && right.nesting() >= 0,
    }
}
