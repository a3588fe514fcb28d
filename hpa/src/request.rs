//! Calls to the API server whose paths hold names that users wrote, and errors that users will read.

use anyhow::{Result, anyhow, ensure};
use podfit_cluster::{cause, is_object_name, status_code};

/// The name under which the worker's writes appear in `managedFields`, and its events' source.
pub const MANAGER: &str = "podfit-hpa";

/// `name`, if it can stand in a path and mean one object there.
pub fn checked(name: &str) -> Result<&str> {
    ensure!(is_object_name(name), "{name:?} is not an object's name");
    Ok(name)
}

/// A failed call in one line. If the worker lacks a right that the chart grants by namespace, it names the value to set.
pub fn explain(error: kube::Error) -> anyhow::Error {
    let cause = cause(&error);
    if status_code(&error) == Some(403) && cause.contains("cannot") {
        if cause.starts_with("secrets") || cause.starts_with("configmaps") {
            return anyhow!("{cause}; add the namespace to the chart's hpa.secretNamespaces");
        }
        if cause.starts_with("jobs.batch") {
            return anyhow!("{cause}; add the namespace to the chart's hpa.jobNamespaces");
        }
    }
    anyhow!(cause)
}

/// A write's result, in which losing a race with another writer or a deletion is `None` and no error.
pub fn unless_overtaken<T>(result: kube::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(status_code(&error), Some(404 | 409)) => Ok(None),
        result => result.map(Some).map_err(explain),
    }
}
