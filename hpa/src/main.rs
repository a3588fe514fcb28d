//! `podfit-hpa`.

fn main() -> std::process::ExitCode {
    podfit_cluster::run(podfit_hpa::PROGRAM, podfit_hpa::run)
}
