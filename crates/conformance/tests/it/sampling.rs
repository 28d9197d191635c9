//! What no single case shows of `sample`: the distribution of its tokens, and that a batch does not change them.

use gral::{Device, Distribution, Sample, Stream};
use gral_testing::{Outcome, Test};

use crate::backends::{CUDA, OPENCL, ROCM};

pub fn tests() -> Vec<Test> {
    let on = |id: &'static str| {
        Test::new(format!("sampling::tokens_on_{id}"), move || {
            let stream = Device::open(id)?.stream()?;
            tokens_follow_their_probabilities(&stream)?;
            a_row_gets_the_same_token_in_any_batch(&stream)
        })
    };
    vec![on("cpu"), on("cuda").needs(&CUDA), on("rocm").needs(&ROCM), on("opencl").needs(&OPENCL)]
}

/// A token from one row of logits for each draw.
fn tokens(stream: &Stream, logits: &[f32], draws: &[f32], options: Sample<'_>) -> gral::Result<Vec<u32>> {
    let (row, uniform) = (stream.upload(logits)?, stream.upload(draws)?);
    let mut y = stream.alloc::<u32>(draws.len())?;
    stream.sample(row.as_view().broadcast([draws.len(), logits.len()])?, &uniform, &mut y, options)?;
    stream.download(&y)
}

fn random(stream: &Stream, distribution: Distribution, count: usize) -> gral::Result<Vec<f32>> {
    let (mut values, mut offset) = (stream.alloc::<f32>(count)?, stream.upload(&[0i64])?);
    stream.random(distribution, 7, &mut offset, &mut values)?;
    stream.download(&values)
}

fn tokens_follow_their_probabilities(stream: &Stream) -> Outcome {
    // Ten tokens of weights 10 down to 1 are spread among 2,990 that weigh 15 together.
    const VOCABULARY: usize = 3000;
    let class_of = |token: usize| if token % 300 == 17 { token / 300 } else { 10 };
    let weights = [10.0, 9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0, 15.0f64];
    let weight_of = |token| if class_of(token) == 10 { 15.0 / 2990.0 } else { weights[class_of(token)] };
    let logits: Vec<_> = (0..VOCABULARY).map(|token| 2.0 * weight_of(token).ln() as f32).collect();
    let draws = random(stream, Distribution::Uniform, 3000)?;
    let warm = || Sample::default().temperature(2.0);
    // With each setting, the classes that stay.
    let settings = [
        (warm(), 11),
        (warm().top_k(6), 6),
        (warm().top_p(0.68), 7),
        (warm().min_p(0.25), 8),
        (warm().top_k(6).top_p(0.7), 4),
    ];
    for (turn, (options, stay)) in settings.into_iter().enumerate() {
        let mut counts = [0.0; 11];
        tokens(stream, &logits, &draws, options)?.iter().for_each(|&token| counts[class_of(token as usize)] += 1.0);
        assert!(counts[stay..].iter().all(|&count| count == 0.0), "setting {turn}: {counts:?}");
        let draws_for_each_weight = draws.len() as f64 / weights[..stay].iter().sum::<f64>();
        let term = |(count, weight): (&f64, f64)| {
            (count - weight * draws_for_each_weight).powi(2) / (weight * draws_for_each_weight)
        };
        let chi_square: f64 = counts[..stay].iter().zip(weights).map(term).sum();
        // With 10 degrees of freedom, chance passes this once in 10,000 times.
        assert!(chi_square < 35.6, "setting {turn}: χ² is {chi_square} for {counts:?}");
    }
    Ok(())
}

/// Halving finds two neighbouring draws that give different tokens, where any change in rounding would show.
fn a_row_gets_the_same_token_in_any_batch(stream: &Stream) -> Outcome {
    let logits = random(stream, Distribution::Normal, 30_000)?;
    let options = || Sample::default().temperature(0.8).top_p(0.9);
    let alone = |draw: f32| tokens(stream, &logits, &[draw], options()).map(|tokens| tokens[0]);
    for start in [0.001f32, 0.3, 0.7] {
        let (mut low, mut high, first) = (start, start + 0.01, alone(start)?);
        while low.next_up() < high {
            let middle = low.midpoint(high);
            *if alone(middle)? == first { &mut low } else { &mut high } = middle;
        }
        let next = alone(high)?;
        assert!(next > first);
        for pairs in [2, 40] {
            assert_eq!(tokens(stream, &logits, &[low, high].repeat(pairs), options())?, [first, next].repeat(pairs));
        }
    }
    Ok(())
}
