//! How to reach Prometheus, and what its series are called.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use podfit_api::duration::parse_positive;
use podfit_net::http::{Headers, Tls};

/// It has no `Debug`, since it holds credentials.
#[derive(Args, Clone)]
#[command(next_help_heading = "Prometheus")]
pub struct BackfillFlags {
    /// How far back to read
    #[arg(long, value_name = "DURATION", default_value = "8d", value_parser = parse_positive)]
    pub history_length: Duration,
    /// The time that one point stands for
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_positive)]
    pub history_resolution: Duration,
    /// The counter of CPU seconds
    #[arg(long, value_name = "NAME", default_value = "container_cpu_usage_seconds_total")]
    pub(crate) history_cpu_metric: String,
    /// The gauge of memory in use
    #[arg(long, value_name = "NAME", default_value = "container_memory_working_set_bytes")]
    pub(crate) history_memory_metric: String,
    /// The job that scrapes those two; without it, any
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    prometheus_cadvisor_job_name: String,
    /// Their label for the namespace
    #[arg(long, value_name = "LABEL", default_value = "namespace")]
    pub(crate) container_namespace_label: String,
    /// Their label for the pod; without it, "pod" and then "pod_name"
    #[arg(long, value_name = "LABEL")]
    container_pod_name_label: Option<String>,
    /// Their label for the container, and external metrics' too; without it, "container" and then "name"
    #[arg(long, value_name = "LABEL")]
    container_name_label: Option<String>,
    /// A series for each pod that has its labels, to find pods by those as well as by name
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) metric_for_pod_labels: Option<String>,
    /// What comes before a pod's label names in that series
    #[arg(long, value_name = "PREFIX", default_value = "pod_label_")]
    pub(crate) pod_label_prefix: String,
    /// That series' label for the pod
    #[arg(long, value_name = "LABEL", default_value = "kubernetes_pod_name")]
    pub(crate) pod_name_label: String,
    /// That series' label for the namespace
    #[arg(long, value_name = "LABEL", default_value = "kubernetes_namespace")]
    pub(crate) pod_namespace_label: String,
    /// The longest that one query may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_positive)]
    pub(crate) prometheus_query_timeout: Duration,
    /// A header for every query, such as Mimir's X-Scope-OrgID=tenant; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    prometheus_header: Vec<String>,
    /// A bearer token
    #[arg(long, value_name = "TOKEN", default_value = "", hide_default_value = true)]
    prometheus_bearer_token: String,
    /// A file with a bearer token, which is read again for each workload
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    prometheus_bearer_token_file: String,
    /// The user for basic authentication
    #[arg(
        long,
        value_name = "NAME",
        env = "PROMETHEUS_USERNAME",
        hide_env_values = true,
        default_value = "",
        hide_default_value = true
    )]
    username: String,
    /// The password for basic authentication
    #[arg(
        long,
        value_name = "TEXT",
        env = "PROMETHEUS_PASSWORD",
        hide_env_values = true,
        default_value = "",
        hide_default_value = true
    )]
    password: String,
    /// The authorities to trust in place of the system's, as PEM
    #[arg(long, value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long, value_name = "FILE", requires = "prometheus_key_file")]
    prometheus_cert_file: Option<PathBuf>,
    /// That certificate's key, as PEM
    #[arg(long, value_name = "FILE", requires = "prometheus_cert_file")]
    prometheus_key_file: Option<PathBuf>,
    /// Accept any server certificate
    #[arg(long)]
    prometheus_insecure: bool,
}

/// One way in which cAdvisor's series may be labelled.
#[derive(PartialEq)]
pub(crate) struct Schema<'a> {
    pub job: &'a str,
    pub pod: &'a str,
    pub container: &'a str,
}

impl BackfillFlags {
    /// The labels that may hold a container's name: today's, then upstream's default.
    pub fn container_labels(&self) -> [&str; 2] {
        ["container", "name"].map(|default| self.container_name_label.as_deref().unwrap_or(default))
    }

    /// What to try, in order.
    pub(crate) fn schemas(&self) -> Vec<Schema<'_>> {
        let pods = ["pod", "pod_name"].map(|default| self.container_pod_name_label.as_deref().unwrap_or(default));
        let job = &self.prometheus_cadvisor_job_name;
        let mut schemas: Vec<_> = pods
            .into_iter()
            .zip(self.container_labels())
            .map(|(pod, container)| Schema { job, pod, container })
            .collect();
        schemas.dedup();
        schemas
    }

    pub(crate) fn headers(&self) -> anyhow::Result<Headers> {
        let token = match self.prometheus_bearer_token_file.as_str() {
            "" => self.prometheus_bearer_token.clone(),
            file => std::fs::read_to_string(file).with_context(|| format!("cannot read the bearer token in {file}"))?,
        };
        let mut headers = Headers::default();
        for header in &self.prometheus_header {
            let (name, value) = header.split_once(['=', ':']).context("--prometheus-header must be NAME=VALUE")?;
            headers = headers.with(name, value)?;
        }
        Ok(match (token.trim(), self.username.trim()) {
            ("", "") => headers,
            ("", user) => headers.basic(user, self.password.trim_end_matches(['\r', '\n']))?,
            (token, _) => headers.bearer(token)?,
        })
    }

    pub(crate) fn tls(&self) -> anyhow::Result<Tls> {
        let read = |file: &Option<PathBuf>| {
            let read = |file: &PathBuf| std::fs::read(file).with_context(|| format!("cannot read {}", file.display()));
            file.as_ref().map(read).transpose()
        };
        Ok(Tls {
            ca: read(&self.prometheus_ca_file)?,
            identity: read(&self.prometheus_cert_file)?.zip(read(&self.prometheus_key_file)?),
            insecure: self.prometheus_insecure,
        })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use clap::Parser;

    use super::*;

    pub fn parse(line: &str) -> Result<BackfillFlags, clap::Error> {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            backfill: BackfillFlags,
        }
        Flags::try_parse_from(["test"].into_iter().chain(line.split_whitespace())).map(|flags| flags.backfill)
    }

    #[test]
    fn headers_are_sent_beside_the_credentials_and_a_bad_one_is_not_repeated() {
        let flags =
            parse("--prometheus-header=X-Scope-OrgID=a|b --prometheus-header=X-Key:dg== --username=ann").unwrap();
        let expected = Headers::default().with("X-Scope-OrgID", "a|b").unwrap().with("X-Key", "dg==").unwrap();
        assert_eq!(flags.headers().unwrap(), expected.basic("ann", "").unwrap());
        let error = parse("--prometheus-header=s3cret").unwrap().headers().unwrap_err().to_string();
        assert!(error.contains("NAME=VALUE") && !error.contains("s3cret"), "{error}");
    }

    #[test]
    fn a_token_wins_over_a_password_and_its_file_is_read_anew() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let line = format!("--username=ann --password=pw --prometheus-bearer-token-file={}", file.path().display());
        let flags = parse(&line).unwrap();
        assert_eq!(flags.headers().unwrap(), Headers::default().basic("ann", "pw").unwrap());
        std::fs::write(&file, "rotated\n").unwrap();
        assert_eq!(flags.headers().unwrap(), Headers::default().bearer("rotated").unwrap());
    }
}
