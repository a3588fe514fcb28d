//! A usage histogram, gathered into few enough bins to draw.

use podfit_api::{Amount, Resource};
use podfit_model::{Histogram, buckets};

/// Buckets at either end with less than this share are old outliers, which would squeeze the rest into one bin.
const NEGLIGIBLE: f64 = 1e-4;

#[derive(Debug, PartialEq)]
pub struct Bin {
    pub from: Amount,
    pub to: Amount,
    /// Its share of the weight, from 0 to 1.
    pub share: f64,
}

/// At most `most` adjoining bins, each of the same number of buckets.
pub fn bins(histogram: &Histogram, resource: Resource, most: usize) -> Vec<Bin> {
    let total: f64 = histogram.buckets().map(|(_, weight)| weight).sum();
    let weighty = || histogram.buckets().filter(|(_, weight)| *weight >= total * NEGLIGIBLE).map(|(index, _)| index);
    let Some((first, last)) = weighty().min().zip(weighty().max()) else { return Vec::new() };
    let step = (last - first + 1).div_ceil(most);
    let bin = |start: usize| {
        let within = histogram.buckets().filter(|(index, _)| (start..start + step).contains(index));
        Bin {
            from: resource.amount(buckets::start(resource, start) as i64),
            to: resource.amount(buckets::end(resource, start + step - 1) as i64),
            share: within.map(|(_, weight)| weight / total).fold(0.0, |sum, share| sum + share),
        }
    };
    (first..=last).step_by(step).map(bin).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_adjoin_and_hold_all_but_negligible_weight() {
        let mut histogram = Histogram::default();
        assert_eq!(bins(&histogram, Resource::Cpu, 8), []);
        for (bucket, weight) in [(10, 300.0), (11, 100.0), (40, 600.0), (170, 0.01)] {
            histogram.add(bucket, weight, 0, 86_400);
        }
        let bins = bins(&histogram, Resource::Cpu, 8);
        let percents: Vec<_> = bins.iter().map(|bin| (bin.share * 100.0).round() as u8).collect();
        assert_eq!(percents, [40, 0, 0, 0, 0, 0, 0, 60]);
        assert!(bins.windows(2).all(|pair| pair[0].to == pair[1].from));
    }
}
