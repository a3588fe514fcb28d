//! The flags that shape a recommendation, with upstream's names and defaults. The recommender and the plugin share them.

use std::time::Duration;

use clap::{Args, value_parser};
use podfit_api::annotations::{Model, Tuning};
use podfit_api::duration::parse_positive;
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource, Resource};
use podfit_model::{Band, MEBIBYTE, Seconds, Settings, scale};

/// How usage becomes an estimate.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// histogram or adaptive, for VPAs without the podfit.io/model annotation. The recommender's default is histogram
    #[arg(long, value_name = "MODEL")]
    pub model: Option<Model>,
    /// The percentile of CPU usage behind the target
    #[arg(long, value_name = "FRACTION", default_value_t = 0.9, value_parser = fraction)]
    target_cpu_percentile: f64,
    /// The percentile of memory peaks behind the target
    #[arg(long, value_name = "FRACTION", default_value_t = 0.9, value_parser = fraction)]
    target_memory_percentile: f64,
    /// The percentile of CPU usage behind the lower bound
    #[arg(long, value_name = "FRACTION", default_value_t = 0.5, value_parser = fraction)]
    recommendation_lower_bound_cpu_percentile: f64,
    /// The percentile of memory peaks behind the lower bound
    #[arg(long, value_name = "FRACTION", default_value_t = 0.5, value_parser = fraction)]
    recommendation_lower_bound_memory_percentile: f64,
    /// The percentile of CPU usage behind the upper bound
    #[arg(long, value_name = "FRACTION", default_value_t = 0.95, value_parser = fraction)]
    recommendation_upper_bound_cpu_percentile: f64,
    /// The percentile of memory peaks behind the upper bound
    #[arg(long, value_name = "FRACTION", default_value_t = 0.95, value_parser = fraction)]
    recommendation_upper_bound_memory_percentile: f64,
    /// The safety margin added to each percentile
    #[arg(long, value_name = "FRACTION", default_value_t = 0.15, value_parser = at_least::<0>)]
    recommendation_margin_fraction: f64,
    /// The length of history at which the upper CPU bound has closed in to twice its percentile
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_positive)]
    pub confidence_interval_cpu: Duration,
    /// The same for memory
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_positive)]
    pub confidence_interval_memory: Duration,
    /// The age at which a CPU sample counts half
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_positive)]
    cpu_histogram_decay_half_life: Duration,
    /// The age at which a memory peak counts half
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_positive)]
    memory_histogram_decay_half_life: Duration,
    /// Memory counts as one peak for each pod and window of this length
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_positive)]
    memory_aggregation_interval: Duration,
    /// For how many of those windows an OOM kill holds memory up
    #[arg(long, value_name = "COUNT", default_value_t = 8, value_parser = value_parser!(i64).range(1..))]
    memory_aggregation_interval_count: i64,
    /// The factor by which an OOM kill raises memory
    #[arg(long, value_name = "FACTOR", default_value_t = 1.2, value_parser = at_least::<1>)]
    oom_bump_up_ratio: f64,
    /// The least by which an OOM kill raises memory
    #[arg(long, value_name = "BYTES", default_value_t = 104_857_600.0, value_parser = at_least::<0>)]
    oom_min_bump_up_bytes: f64,
    /// The least CPU to recommend for a pod, shared among its containers
    #[arg(long, value_name = "MILLICORES", default_value_t = 25.0, value_parser = at_least::<0>)]
    pod_recommendation_min_cpu_millicores: f64,
    /// The least memory to recommend for a pod, shared among its containers
    #[arg(long, value_name = "MEBIBYTES", default_value_t = 250.0, value_parser = at_least::<0>)]
    pod_recommendation_min_memory_mb: f64,
    /// Set when the PerVPAConfig gate is off.
    #[arg(skip)]
    pub ignore_policy_settings: bool,
}

/// How an estimate becomes the published figures.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Rounding and caps")]
pub struct OutputFlags {
    /// The most CPU to recommend for a container whose policy has no maxAllowed
    #[arg(long, value_name = "QUANTITY", default_value = "0", hide_default_value = true)]
    container_recommendation_max_allowed_cpu: Amount,
    /// The most memory to recommend for a container whose policy has no maxAllowed
    #[arg(long, value_name = "QUANTITY", default_value = "0", hide_default_value = true)]
    container_recommendation_max_allowed_memory: Amount,
    /// Round CPU up to a multiple of this
    #[arg(long, value_name = "MILLICORES", default_value_t = 1, value_parser = value_parser!(i64).range(1..=1_000_000))]
    pub round_cpu_millicores: i64,
    /// Round memory up to a multiple of this
    #[arg(long, value_name = "BYTES", default_value_t = 1, value_parser = value_parser!(i64).range(1..=1 << 40))]
    pub round_memory_bytes: i64,
    /// Write memory with two decimals of Ki, Mi, Gi or Ti
    #[arg(long)]
    pub humanize_memory: bool,
    /// Round CPU up to whole cores where the VPA has vpa-post-processor.kubernetes.io/CONTAINER_integerCPU: "true"
    #[arg(long)]
    pub cpu_integer_post_processor_enabled: bool,
}

impl OutputFlags {
    /// The global maximum, where zero means none.
    pub fn max_allowed(&self, resource: Resource) -> Option<Amount> {
        let (cpu, memory) =
            (self.container_recommendation_max_allowed_cpu, self.container_recommendation_max_allowed_memory);
        Some(ByResource { cpu, memory }[resource]).filter(|amount| *amount > Amount::ZERO)
    }
}

impl ModelFlags {
    /// The settings that the flags alone give.
    pub fn settings(&self) -> Settings {
        let cpu = podfit_model::Tuning {
            percentiles: Band {
                lower: self.recommendation_lower_bound_cpu_percentile,
                target: self.target_cpu_percentile,
                upper: self.recommendation_upper_bound_cpu_percentile,
            },
            half_life: seconds(self.cpu_histogram_decay_half_life),
            confidence_interval: seconds(self.confidence_interval_cpu),
            pod_minimum: scale(1, self.pod_recommendation_min_cpu_millicores),
        };
        let memory = podfit_model::Tuning {
            percentiles: Band {
                lower: self.recommendation_lower_bound_memory_percentile,
                target: self.target_memory_percentile,
                upper: self.recommendation_upper_bound_memory_percentile,
            },
            half_life: seconds(self.memory_histogram_decay_half_life),
            confidence_interval: seconds(self.confidence_interval_memory),
            pod_minimum: scale(MEBIBYTE, self.pod_recommendation_min_memory_mb),
        };
        Settings {
            resources: ByResource { cpu, memory },
            margin: self.recommendation_margin_fraction,
            memory_window: seconds(self.memory_aggregation_interval),
            memory_windows: self.memory_aggregation_interval_count,
            oom_bump_ratio: self.oom_bump_up_ratio,
            oom_min_bump: scale(1, self.oom_min_bump_up_bytes),
            containers: 1,
            adaptive: false,
        }
    }

    pub fn model_for(&self, tuning: &Tuning) -> Model {
        tuning.model.or(self.model).unwrap_or_default()
    }

    /// The settings for a container: the flags', overridden by the VPA's annotations and the container's policy.
    pub fn settings_for(&self, vpa: &Vpa, tuning: &Tuning, container: &str) -> Settings {
        let mut settings = self.settings();
        settings.adaptive = self.model_for(tuning) == Model::Adaptive && vpa.mode().resizes();
        settings.margin = tuning.margin_fraction.unwrap_or(settings.margin);
        for resource in Resource::ALL {
            let own = &mut settings.resources[resource];
            own.percentiles.target = tuning.target_percentile[resource].unwrap_or(own.percentiles.target);
            own.half_life = tuning.half_life[resource].map_or(own.half_life, seconds);
        }
        if self.ignore_policy_settings {
            return settings;
        }
        let policy = vpa.policy(container);
        let min_bump = policy.oom_min_bump_up.as_ref().map(|bytes| Resource::Memory.whole(bytes.amount()));
        Settings {
            oom_bump_ratio: policy
                .oom_bump_up_ratio
                .as_ref()
                .map_or(settings.oom_bump_ratio, |ratio| ratio.as_f64())
                .max(1.0),
            oom_min_bump: min_bump.unwrap_or(settings.oom_min_bump).max(0),
            memory_window: policy.memory_aggregation_interval_seconds.map_or(settings.memory_window, i64::from).max(1),
            memory_windows: policy.memory_aggregation_interval_count.unwrap_or(settings.memory_windows).max(1),
            ..settings
        }
    }
}

/// A duration in the model's unit, and at least one of it.
pub fn seconds(duration: Duration) -> Seconds {
    Seconds::try_from(duration.as_secs()).unwrap_or(Seconds::MAX).max(1)
}

fn fraction(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or_else(|| "it must be a number from 0 to 1; write 95% as 0.95".into())
}

fn at_least<const LEAST: u8>(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (f64::from(LEAST)..f64::INFINITY).contains(number));
    number.ok_or_else(|| format!("it must be a plain number, {LEAST} or more"))
}
