use std::io::Write;

use clap::Parser;
use podfit_model::{DAY, HOUR};

use super::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
    #[command(flatten)]
    cluster: kubeconfig::Flags,
}

/// Replays four days with a demand of 20, and of 200 from 09:00 to 10:00.
async fn replay(flags: &str) -> anyhow::Result<String> {
    let row = |at: i64| format!("{at},{}\n", if at % DAY / HOUR == 9 { 200 } else { 20 });
    let mut file = tempfile::NamedTempFile::new()?;
    write!(file, "t_seconds,value\n{}", (0..4 * DAY).step_by(900).map(row).collect::<String>())?;
    let path = file.path().to_string_lossy();
    let command = Command::try_parse_from(["replay-replicas", &path].into_iter().chain(flags.split_whitespace()))?;
    let mut page = Page::default();
    run(&command.args, &command.cluster, &mut page).await.map(|()| page.text().into())
}

#[tokio::test]
async fn csv_has_the_count_in_force_during_each_row() {
    let flags = "--pod-capacity=10 --target-utilization=100% --max-replicas=15 --output=csv";
    let plain = replay(flags).await.unwrap();
    assert!(plain.starts_with("t_seconds,replicas\n0,1\n900,2\n") && plain.lines().count() == 1 + 4 * 96);
    let burst = 3 * DAY + 9 * HOUR;
    assert!(plain.contains(&format!("\n{burst},2\n{},15\n", burst + 900)));
    assert!(replay(&format!("{flags} --forecast")).await.unwrap().contains(&format!("\n{burst},15\n")));
}

#[tokio::test]
async fn a_daily_burst_makes_the_forecast_the_choice() {
    let plot = tempfile::NamedTempFile::new().unwrap();
    let table = replay(&format!("--pod-capacity=10 --warm-up=3d --plot {}", plot.path().display())).await.unwrap();
    let forecast = table.lines().find(|line| line.starts_with("forecast ")).unwrap();
    assert!(forecast.ends_with(" 0.00%") && table.contains("best plain"), "{table}");
    assert!(table.contains("stabilizationWindowSeconds") && table.contains(r#"podfit.io/forecast: "#), "{table}");
    assert_eq!(std::fs::read_to_string(plot.path()).unwrap().matches("<polyline").count(), 4);
}

#[tokio::test]
async fn settings_that_make_no_sense_are_refused_with_the_cause() {
    for (flags, cause) in [
        ("--warm-up=9d", "shorten --warm-up"),
        ("--min-replicas=9 --max-replicas=3", "above the maximum of 3"),
        ("--target-utilization=0.7", "such as 70"),
        ("--pod-capacity=0", "above 0"),
    ] {
        let error = replay(flags).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
