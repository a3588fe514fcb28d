//! The recommender's volume fails.

use std::fs;
use std::path::Path;

use super::*;

#[test]
fn a_truncated_or_garbled_store_is_set_aside_and_checkpoints_take_over() {
    let ns = Namespace::new("damaged-store");
    let mut recommender = ns.start("recommender", &[]);
    leave_a_peak_behind(&ns, "Off");
    let data = Path::new(recommender.flag("data-dir")).to_owned();

    let damages: [fn(&mut Vec<u8>); 2] =
        [|bytes| bytes.truncate(10), |bytes| bytes.iter_mut().for_each(|it| *it ^= 0x5a)];
    for (earlier, damage) in damages.into_iter().enumerate() {
        assert!(recommender.terminate().success());
        let mut bytes = fs::read(data.join("history/db")).unwrap();
        damage(&mut bytes);
        fs::write(data.join("history/db"), bytes).unwrap();

        recommender.restart();
        assert_peak_is_remembered(&ns);
        let set_aside =
            fs::read_dir(&data).unwrap().flatten().filter(|it| it.file_name().to_string_lossy().contains("damaged"));
        assert_eq!(set_aside.count(), earlier + 1);
        assert_eq!(recommender.log().matches("the store is corrupt").count(), earlier + 1);
    }
}

#[test]
fn a_full_disk_stops_neither_recommendations_nor_a_restart() {
    let ns = Namespace::new("full-disk");
    let data = scratch_dir("small-disk").display().to_string();
    // A small file system that only the recommender sees, and that is full from the start if the marker exists.
    let marker = scratch_dir("marker").join("full");
    let mount = format!(
        r#"mount -t tmpfs -o size=2m tmpfs {data} && {{ [ ! -e {0} ] || cat /dev/zero >{data}/filler; exec "$@"; }}"#,
        marker.display()
    );
    let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", &mount, "sh"];
    let flags = [&*format!("--data-dir={data}"), &ns.scope(), "--recommender-interval=100ms"].map(str::to_owned);
    let mut recommender =
        ns.cluster.spawn_component_under(&wrapper, "recommender", &flags.each_ref().map(String::as_str));
    recommender.wait_ready();

    let filler = format!("/proc/{}/root{data}/filler", recommender.id());
    assert_eq!(fs::write(&filler, vec![0; 4 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    leave_a_peak_behind(&ns, "Off");
    recommender.wait_log("No space left on device");
    assert_peak_is_remembered(&ns);

    assert!(recommender.terminate().success());
    fs::write(marker, "").unwrap();
    recommender.restart();
    assert_peak_is_remembered(&ns);
}

#[test]
fn history_comes_back_from_a_backup_of_the_checkpoints() {
    let ns = Namespace::new("backup");
    let mut recommender = ns.start("recommender", &[]);
    leave_a_peak_behind(&ns, "Off");
    wait("a checkpoint", || ns.try_get("vpacheckpoint", "web-app"));
    let backup = scratch_dir("backup").join("history.yaml");
    fs::write(&backup, ns.cluster.kubectl(&["get", "vpacheckpoint", "-n", &ns.name, "-o", "yaml"])).unwrap();

    recommender.kill();
    ns.delete("vpacheckpoint", "web-app");
    ns.cluster.kubectl(&["replace", "--force", "-f", backup.to_str().unwrap()]);
    let _with_an_empty_store = ns.start("recommender", &[]);
    assert_peak_is_remembered(&ns);
}
