//! What the SQL databases have in common: a query's result must be one number.

use anyhow::{Context, Result, bail};

use crate::reading::Reading;
use crate::settings::number;

/// The cells of a result's first row, as text, if it has a row.
pub type FirstRow = Option<Vec<Option<Vec<u8>>>>;

/// The figure in `row`. No message quotes a cell, which the object's readers may not be meant to see.
pub fn reading(row: FirstRow) -> Result<Reading> {
    match row.context("the query gave no row; make it give one, as count(*) does")?.as_slice() {
        [Some(cell)] => {
            let value = number(&String::from_utf8_lossy(cell)).ok();
            value.map(Reading::of).context("the query gave a value that is not a number")
        }
        [None] => bail!("the query gave NULL; wrap it in COALESCE(…, 0) if that means no work"),
        cells => bail!("the query gave {} columns; it must give one", cells.len()),
    }
}
