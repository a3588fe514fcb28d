//! The first three minutes of a new install: no history, one namespace and small pods.
//!
//! Young bounds move at every pass, and every checkpoint is new, so podfit can save few writes here.

use jiff::Timestamp;
use testbed::*;

use crate::Figures;
use crate::load::Load;
use crate::meter::{cpu_seconds, peak_memory, watch};
use crate::vertical::{Contender, itemise};

pub fn measure(load: &Load, contender: &Contender) -> Figures {
    load.reset_autoscalers_without_history();
    let start = Timestamp::now();
    let processes = contender.start(&load.cluster, free_port());
    let processes = processes.each_ref();
    watch(&load.cluster, &processes, 1);
    let window = watch(&load.cluster, &processes, 2);
    let (cpu, memory) = (processes.map(cpu_seconds), processes.map(peak_memory));

    let mut figures = Figures::default();
    itemise(&mut figures, "Fresh install: CPU-seconds in all", &cpu);
    itemise(&mut figures, "Fresh install: CPU-seconds a minute, after the first", &window.cpu);
    itemise(&mut figures, "Fresh install: peak memory, MiB", &memory);
    let writes = load.cluster.calls().into_iter().filter(|call| call.at >= start && call.wrote());
    figures.record("Fresh install: API writes in all", writes.count() as f64);
    figures
}
