//! The result of one of `doctor`'s checks.

use serde::Serialize;

use crate::connection::Failure;
use crate::page::{self, Cell};

#[derive(Debug, Serialize)]
pub struct Finding {
    check: &'static str,
    pub level: Level,
    message: String,
    #[serde(rename = "cure", skip_serializing_if = "String::is_empty")]
    remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// The user may not read what the check needs.
    Unknown,
    Warning,
    Fault,
}

/// A check, by its name.
#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

impl Check {
    pub fn finds(self, level: Level, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { check: self.0, level, message: message.into(), remedy: remedy.into() }
    }

    pub fn ok(self, message: impl Into<String>) -> Finding {
        self.finds(Level::Ok, message, "")
    }

    pub fn unknown(self, failure: &Failure) -> Finding {
        self.finds(Level::Unknown, &failure.message, "")
    }

    /// Returns the findings. If there are none, it returns one that says `well`.
    pub fn unless_any(self, findings: impl IntoIterator<Item = Finding>, well: impl Into<String>) -> Vec<Finding> {
        let findings: Vec<_> = findings.into_iter().collect();
        if findings.is_empty() { vec![self.ok(well)] } else { findings }
    }
}

impl Finding {
    pub fn rows(&self) -> Vec<Vec<Cell>> {
        let level = match self.level {
            Level::Ok => Cell(page::GOOD, "ok".into()),
            Level::Unknown => Cell(page::PLAIN, "unknown".into()),
            Level::Warning => Cell(page::NOTABLE, "warning".into()),
            Level::Fault => Cell(page::BAD, "FAULT".into()),
        };
        let mut rows = vec![vec![level, self.check.into(), Cell::from(&self.message)]];
        if !self.remedy.is_empty() {
            rows.push(vec![Cell::default(), Cell::default(), format!("cure: {}", self.remedy).into()]);
        }
        rows
    }
}
