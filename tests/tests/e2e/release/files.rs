//! The packaged chart, the plugin's archives and their index, made by the release's own make targets.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use testbed::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const IMAGE: &str = "registry.example/podfit";

/// A call of make that writes only to `dist` and `stage` under `work`.
fn make(work: &Path) -> Command {
    let mut make = Command::new("make");
    make.current_dir(repository()).env_remove("MAKEFLAGS");
    make.args([format!("DIST={}/dist", work.display()), format!("STAGE={}/stage", work.display())]);
    make
}

pub fn package_chart() -> PathBuf {
    let work = scratch_dir("release");
    run(make(&work).args(["release-chart", &format!("IMAGE_REPOSITORY={IMAGE}")]));
    work.join(format!("dist/podfit-{VERSION}.tgz"))
}

fn render(chart: &Path, values: &str) -> Vec<Value> {
    let mut helm = Command::new(tool("helm"));
    helm.args(["template", "podfit", "--namespace=podfit", "--kube-version=1.34.0", "--kubeconfig=/dev/null"]);
    yaml(&run(helm.arg(chart).arg(format!("--set={values}"))))
}

#[test]
fn the_packaged_chart_differs_from_its_source_only_in_the_image() {
    let source = render_chart(&["hpa.enabled=true", &format!("image.repository={IMAGE}")]);
    assert_eq!(render(&package_chart(), "hpa.enabled=true"), source);
}

/// `helm upgrade --reuse-values` puts the old release's values in place of the new chart's defaults.
#[test]
fn the_first_releases_values_give_the_same_objects_as_todays_defaults() {
    let chart = scratch_dir("reused").join("chart");
    run(Command::new("cp").arg("-RL").arg(repository().join("manifests/chart")).arg(&chart));
    fs::write(chart.join("values.yaml"), include_str!("values-0.1.0.yaml")).unwrap();
    for values in [
        "layout=separate",
        "layout=sidecar,webhook.certManager=true,largestNode.memory=120Gi",
        "hpa.enabled=true,hpa.secretNamespaces={shop},hpa.jobNamespaces={shop},recommender.persistence.enabled=true",
        "hpa.enabled=true,monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true",
    ] {
        let (reused, fresh) = (render(&chart, values), render_chart(&[values]));
        assert_eq!(reused.len(), fresh.len(), "with {values}");
        for (reused, fresh) in reused.iter().zip(&fresh) {
            assert_eq!(reused, fresh, "with {values}");
        }
    }
}

#[test]
fn the_krew_manifest_and_the_checksums_describe_every_archive() {
    let work = scratch_dir("release");
    let index = || make(&work).args(["release-index", "HOMEPAGE=https://git.example/podfit"]).output().unwrap();
    for platform in ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64", "windows-amd64"] {
        assert!(!index().status.success(), "an index was made without {platform}");
        // Each stand-in for a binary holds the name of its platform.
        let bin = work.join("stage").join(platform).join("bin");
        fs::create_dir_all(&bin).unwrap();
        let name = if platform.starts_with("windows") { "kubectl-podfit.exe" } else { "kubectl-podfit" };
        fs::write(bin.join(name), platform).unwrap();
        run(make(&work).args(["release-archive", &format!("PLATFORM={platform}")]));
    }
    assert!(index().status.success());

    let dist = work.join("dist");
    run(Command::new("sha256sum").current_dir(&dist).args(["--check", "SHA256SUMS"]));
    let checksums = fs::read_to_string(dist.join("SHA256SUMS")).unwrap();
    let manifest = yaml(&fs::read_to_string(dist.join("podfit.yaml")).unwrap()).remove(0);
    assert_eq!(manifest["spec"]["version"], format!("v{VERSION}"));
    assert_eq!(manifest["spec"]["platforms"].items().len(), 5);
    for entry in manifest["spec"]["platforms"].items() {
        let downloads = format!("https://git.example/podfit/releases/download/v{VERSION}/");
        let archive = entry["uri"].text().strip_prefix(&downloads).unwrap();
        assert!(checksums.contains(&format!("{}  {archive}\n", entry["sha256"].text())), "{archive}");
        let unpack = |file| run(Command::new("tar").current_dir(&dist).args(["-xzOf", archive, file]));
        let labels = &entry["selector"]["matchLabels"];
        assert_eq!(unpack(entry["bin"].text()), format!("{}-{}", labels["os"].text(), labels["arch"].text()));
        assert!(unpack("LICENSE").contains("Apache License"));
    }
}

#[test]
fn all_files_state_one_version_and_another_tag_is_refused() {
    let check = |tag: &str| make(&scratch_dir("release")).args(["release-check", &format!("TAG={tag}")]).output();
    let own = check(&format!("v{VERSION}")).unwrap();
    assert!(own.status.success(), "{}", String::from_utf8_lossy(&own.stderr));
    for (tag, cause) in [("v99.0.0", "Chart.yaml needs the line: appVersion: 99.0.0"), (VERSION, "must be like v1.2.3")]
    {
        let other = check(tag).unwrap();
        assert!(!other.status.success() && String::from_utf8_lossy(&other.stderr).contains(cause), "{tag}");
    }
}
