//! Writes podfit's CustomResourceDefinitions into a directory, one file each.

use std::path::PathBuf;

use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let directory = PathBuf::from(std::env::args_os().nth(1).context("usage: podfit-crdgen DIRECTORY")?);
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    for crd in podfit_api::crds::all() {
        let path = directory.join(format!("{}.yaml", crd["metadata"]["name"].as_str().context("a CRD has no name")?));
        let yaml = format!("# Generated from api/ by podfit-crdgen. Do not edit.\n{}", serde_saphyr::to_string(&crd)?);
        std::fs::write(&path, yaml).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
