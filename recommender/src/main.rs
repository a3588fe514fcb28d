//! `podfit-recommender`. The library's front page says how it works.

fn main() -> std::process::ExitCode {
    podfit_cluster::run(podfit_recommender::flags::PROGRAM, podfit_recommender::serve)
}
