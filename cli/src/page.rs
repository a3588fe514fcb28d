//! Terminal output. Text from the cluster passes through here, and loses any control character on the way.

use std::fmt::{Display, Write};

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// What a command prints. Styles are dropped on the way out for a pipe, or under `NO_COLOR`.
#[derive(Default)]
pub struct Page(String);

#[derive(Clone, Default)]
pub struct Cell(pub Style, pub String);

/// The forms of output for programs.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Data {
    Json,
    Yaml,
}

impl Page {
    pub fn line(&mut self, text: impl Display) {
        self.styled(PLAIN, text);
    }

    /// An empty line, unless nothing has been written yet.
    pub fn separate(&mut self) {
        if !self.0.is_empty() {
            self.line("");
        }
    }

    pub fn styled(&mut self, style: Style, text: impl Display) {
        self.table("", &[vec![Cell(style, text.to_string())]]);
    }

    /// Rows in left-aligned columns.
    pub fn table(&mut self, indent: &str, rows: &[Vec<Cell>]) {
        let width = |cell: &Cell| cell.1.chars().count();
        let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(width).max();
        let widths: Vec<_> = (0..).map_while(widest).collect();
        for row in rows {
            let mut line = indent.to_owned();
            for (cell @ Cell(style, text), widest) in row.iter().zip(&widths) {
                // Writing to a string cannot fail.
                let _ = write!(line, "{style}{}{style:#}{:2$}", printable(text), "", widest - width(cell) + 2);
            }
            self.0.extend([line.trim_end(), "\n"]);
        }
    }

    /// A table under a row of titles. Every row gives each of its cells with the title of its column.
    pub fn titled_table(&mut self, rows: Vec<Vec<(&str, Cell)>>, with_titles: bool) {
        let mut table = Vec::new();
        if with_titles && let Some(first) = rows.first() {
            table.push(first.iter().map(|(title, _)| Cell(STRONG, title.to_uppercase())).collect());
        }
        table.extend(rows.into_iter().map(|row| row.into_iter().map(|(_, cell)| cell).collect()));
        self.table("", &table);
    }

    pub fn data(&mut self, format: Data, value: &impl Serialize) -> anyhow::Result<()> {
        let text = match format {
            Data::Json => serde_json::to_string_pretty(value)?,
            Data::Yaml => serde_saphyr::to_string(value)?,
        };
        self.0.extend([text.trim_end(), "\n"]);
        Ok(())
    }

    /// Kubernetes objects, as a stream of YAML documents or as a JSON List.
    pub fn manifests(&mut self, format: Data, manifests: &[serde_json::Value]) -> anyhow::Result<()> {
        if format == Data::Json {
            return self.data(format, &serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": manifests }));
        }
        for manifest in manifests {
            self.line("---");
            self.data(format, manifest)?;
        }
        Ok(())
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(PLAIN, text.to_string())
    }
}

/// Prints one line on standard error, so that it does not end up in a pipe.
pub fn notice(text: impl Display) {
    eprintln!("{}", printable(&text.to_string()));
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// "1 pod", "3 pods".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_text_cannot_drive_the_terminal() {
        let mut page = Page::default();
        page.table(" ", &[vec!["né".into(), "a\u{1b}[2J\nb".into()], vec!["name".into(), "".into()]]);
        assert_eq!(page.text(), " né    a [2J b\n name\n");
    }
}
