//! Lines, fields and tables, laid out as Nomad lays them out.
//!
//! Invariant: control characters are escaped as text is added. Colour is decided only when the page is printed.

use std::{fmt, io};

use anyhow::Result;
use tarpan_model::Labels;
use unicode_width::UnicodeWidthStr;

use super::{escape_controls, has_colours, raw, raw_stderr};
use crate::command::SUCCESS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Bold,
    Good,
    Warning,
    Bad,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Page {
    lines: Vec<(Tone, String)>,
}

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.toned(Tone::Plain, text)
    }

    pub fn toned(&mut self, tone: Tone, text: impl AsRef<str>) -> &mut Self {
        self.lines.push((tone, escape_controls(text.as_ref()).into_owned()));
        self
    }

    /// Text whose line breaks are kept.
    pub fn paragraph(&mut self, tone: Tone, text: &str) -> &mut Self {
        for line in text.lines() {
            self.toned(tone, line.replace('\t', "    "));
        }
        self
    }

    /// An empty line, unless the page is empty or ends in one.
    pub fn gap(&mut self) -> &mut Self {
        if self.lines.last().is_some_and(|(_, line)| !line.is_empty()) { self.line("") } else { self }
    }

    pub fn heading(&mut self, text: &str) -> &mut Self {
        self.gap().toned(Tone::Bold, text)
    }

    /// `Name = value`, a line each.
    pub fn fields(&mut self, fields: &[(&str, String)]) -> &mut Self {
        let rows = fields.iter().map(|(name, value)| vec![cell(name), cell(value)]);
        self.columns(&rows.collect::<Vec<_>>(), " = ")
    }

    pub fn table(&mut self, table: &Table) -> &mut Self {
        self.columns(&table.rows, "  ")
    }

    /// The table, or the sentence if it has no rows.
    pub fn table_or(&mut self, table: &Table, if_empty: &str) -> &mut Self {
        if table.is_empty() { self.line(if_empty) } else { self.table(table) }
    }

    pub fn labels(&mut self, labels: &Labels) -> &mut Self {
        self.fields(&labels.iter().map(|(name, value)| (name.as_str(), value.clone())).collect::<Vec<_>>())
    }

    pub fn indented(&mut self, indent: &str, other: &Self) -> &mut Self {
        let indented = |line: &String| if line.is_empty() { String::new() } else { format!("{indent}{line}") };
        self.lines.extend(other.lines.iter().map(|(tone, line)| (*tone, indented(line))));
        self
    }

    fn columns(&mut self, rows: &[Vec<String>], between: &str) -> &mut Self {
        let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.width()).max();
        let widths: Vec<usize> = (0..).map_while(width).collect();
        for row in rows {
            let mut line = String::new();
            for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
                line.push_str(cell);
                if column + 1 < row.len() {
                    line.extend([" ".repeat(width - cell.width()).as_str(), between]);
                }
            }
            self.lines.push((Tone::Plain, line));
        }
        self
    }

    pub fn render(&self, colours: bool) -> String {
        let mut text = String::new();
        for (tone, line) in &self.lines {
            let (start, end) = match tone {
                _ if !colours => ("", ""),
                Tone::Plain => ("", ""),
                Tone::Bold => ("\x1b[1m", "\x1b[0m"),
                Tone::Good => ("\x1b[32m", "\x1b[0m"),
                Tone::Warning => ("\x1b[33m", "\x1b[0m"),
                Tone::Bad => ("\x1b[31m", "\x1b[0m"),
            };
            text.extend([start, line, end, "\n"]);
        }
        text
    }

    pub fn for_stdout(&self) -> String {
        self.render(has_colours(&io::stdout()))
    }

    pub fn show(&self) -> Result<()> {
        raw(self.for_stdout().as_bytes())
    }

    /// Shows the result of a command that has succeeded.
    pub fn finish(&self) -> Result<u8> {
        self.show().map(|()| SUCCESS)
    }

    /// On standard error. If that fails, there is nowhere left to say so.
    pub fn show_on_stderr(&self) {
        raw_stderr(self.render(has_colours(&io::stderr())).as_bytes()).ok();
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

/// An empty cell would shift the columns for `awk`.
fn cell(text: &str) -> String {
    if text.is_empty() { "<none>".into() } else { escape_controls(text).into_owned() }
}

#[derive(Debug)]
pub(crate) struct Table {
    /// Which of the given columns are shown.
    shown: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        Self::without(header, &[])
    }

    /// Rows still give a cell for each hidden column.
    pub fn without(header: &[&str], hidden: &[&str]) -> Self {
        let mut table = Self { shown: header.iter().map(|name| !hidden.contains(name)).collect(), rows: Vec::new() };
        table.row(&header.iter().map(|name| name as &dyn fmt::Display).collect::<Vec<_>>());
        table
    }

    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        debug_assert_eq!(cells.len(), self.shown.len());
        let shown = cells.iter().zip(&self.shown).filter(|(_, shown)| **shown);
        self.rows.push(shown.map(|(text, _)| cell(&text.to_string())).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_is_in_them() {
        let mut table = Table::without(&["ID", "Secret", "Name", "N"], &["Secret"]);
        table.row(&[&"日本語", &"x", &"", &1]);
        table.row(&[&"a\x1b[2J\n", &"x", &"b", &22]);
        let mut page = Page::default();
        page.fields(&[("ID", "1".into()), ("Status", String::new())]).heading("All").table(&table);
        let expected = [
            "ID     = 1",
            "Status = <none>",
            "",
            "All",
            "ID            Name    N",
            "日本語        <none>  1",
            r"a\u{1b}[2J\n  b       22",
        ];
        assert_eq!(page.to_string().lines().collect::<Vec<_>>(), expected);
    }
}
