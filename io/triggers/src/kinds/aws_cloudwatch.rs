//! The `aws-cloudwatch` trigger: the newest point of a metric or of an expression.

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use podfit_net::url::Url;
use serde_json::{Value, json};

use crate::context::Context;
use crate::identity::aws::Account;
use crate::reading::Reading;
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::{Definition, Source};

struct Query {
    account: Account,
    endpoint: Url,
    query: Value,
    /// In seconds, like the next two.
    period: i64,
    window: i64,
    offset: i64,
    /// The figure when there is no point.
    if_null: Option<f64>,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let seconds = |key, default| settings.get(key).count(default).map(i64::from);
    let (period, window) = (seconds("metricStatPeriod", 300)?, seconds("metricCollectionTime", 300)?);
    let is_period = matches!(period, 1 | 5 | 10 | 30) || (period > 0 && period % 60 == 0);
    ensure!(is_period, "metadata.metricStatPeriod must be 1, 5, 10, 30 or a multiple of 60");
    ensure!(window > 0 && window % period == 0, "metadata.metricCollectionTime must be a multiple of metricStatPeriod");

    let mut query = match settings.get("expression").text() {
        Some(expression) => json!({"Id": "q1", "Expression": expression, "Period": period}),
        None => json!({"Id": "q1", "MetricStat": statistic(settings, period)?}),
    };
    if let Some(account) = settings.get("awsAccountId").text() {
        query["AccountId"] = account.into();
    }
    let if_null = settings.get("minMetricValue").number()?.context("metadata.minMetricValue is missing")?;
    let if_null = settings.get("ignoreNullValues").flag(true)?.then_some(if_null);
    let offset = seconds("metricEndTimeOffset", 0)?;
    let metric =
        settings.metric("aws-cloudwatch".into(), ["targetMetricValue", "activationTargetMetricValue"], None)?;
    let account = Account::of(settings)?;
    let endpoint = account.endpoint(settings, "monitoring")?;
    Ok(Definition {
        metric,
        server: endpoint.address().to_string(),
        timeout: settings.timeout(LONG_TIMEOUT)?,
        source: Box::new(Query { account, endpoint, query, period, window, offset, if_null }),
    })
}

fn statistic(settings: &Settings, period: i64) -> Result<Value> {
    let (names, values) = (settings.get("dimensionName").list(';'), settings.get("dimensionValue").list(';'));
    ensure!(names.len() == values.len(), "metadata.dimensionName and dimensionValue must have as many entries");
    let dimensions: Vec<_> =
        names.iter().zip(values).map(|(name, value)| json!({"Name": name, "Value": value})).collect();
    let (namespace, name) = (settings.get("namespace").required()?, settings.get("metricName").required()?);
    let mut statistic = json!({
        "Metric": {"Namespace": namespace, "MetricName": name, "Dimensions": dimensions},
        "Period": period,
        "Stat": settings.get("metricStat").text().unwrap_or("Average"),
    });
    if let Some(unit) = settings.get("metricUnit").text() {
        statistic["Unit"] = unit.into();
    }
    Ok(statistic)
}

#[async_trait]
impl Source for Query {
    #[cfg(feature = "aws")]
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let end = (cx.now.as_second() - self.offset) / self.period * self.period;
        let arguments = json!({
            "MetricDataQueries": [self.query],
            "StartTime": end - self.window,
            "EndTime": end,
            "ScanBy": "TimestampDescending",
        });
        let operation = ("monitoring", "GraniteServiceVersion20100801.GetMetricData");
        let reply: Value = self.account.call(cx, operation, &self.endpoint, &arguments).await?;
        let results = reply["MetricDataResults"].as_array().context("the reply has no MetricDataResults")?;
        let result = results.first().unwrap_or(&Value::Null);
        let status = result["StatusCode"].as_str().unwrap_or("Complete");
        if let Some(value) = result["Values"][0].as_f64() {
            return Ok(Reading::of(value));
        }
        ensure!(status == "Complete", "CloudWatch gave no point, with the status {status}");
        self.if_null.map(Reading::of).context("the metric has no point in the window, and ignoreNullValues is false")
    }
}
