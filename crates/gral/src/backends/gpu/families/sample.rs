//! Draws tokens from logits. How a row is cut into parts changes only the speed, never the token.

use gral_kernels::Kernel;
use gral_kernels::families::sample::*;

use crate::backend::{Input, Memory, SampleOp, Tensor};
use crate::backends::gpu::{Card, GROUP, Planned, Queue, params};
use crate::{DType, Result, Scalar};

/// The logits that a group loads at a time. One group does all the work of a row that is no longer.
const BATCH: usize = GROUP as usize * SAMPLE_ITEMS;
/// `draw` reads one part again with a single group, so a part should be no longer than this.
const LONGEST_PART: usize = 4 * BATCH;
/// The groups for each multiprocessor that keep memory busy.
const GROUPS_TO_FILL: usize = 8;
/// A shortlist has room for one token in this many.
const LISTED_ONE_IN: usize = 8;
/// With this many threads' peaks for each token of a `top_k`, few of those tokens share a thread.
const PEAKS_FOR_EACH_KEPT: usize = 8;
/// A group for short rows, which is a whole warp on every card.
const SMALL_GROUP: u32 = 64;

/// A setting as a tensor and its step, or else as a number.
fn split(setting: Input) -> (Option<Tensor>, usize, Option<Scalar>) {
    match setting {
        Input::Tensor(tensor) => (Some(tensor), tensor.steps::<1>()[0], None),
        Input::Scalar(number) => (None, 0, Some(number)),
    }
}

impl Planned for SampleOp {
    type Route = Kernel<SurveyArgs>;

    fn choose(&self, _: &Card) -> Self::Route {
        shortlist::SURVEY
    }

    unsafe fn launch(&self, &survey: &Self::Route, queue: &Queue<'_>) -> Result<()> {
        let Self { logits, uniform, y, .. } = *self;
        let ([rows, vocabulary], [stride, _]) = (logits.dims(), logits.steps());
        let (temperature, temperature_step, all_temperature) = split(self.temperature);
        let (top_k, top_k_step, all_top_k) = split(self.top_k);
        let (top_p, top_p_step, all_top_p) = split(self.top_p);
        let (min_p, min_p_step, all_min_p) = split(self.min_p);
        let float = |number: Option<Scalar>| number.map_or(0.0, Scalar::to_f32);
        let numbers = Settings {
            uniform: 0.0,
            temperature: float(all_temperature),
            top_p: float(all_top_p),
            min_p: float(all_min_p),
            top_k: all_top_k.and_then(|k| k.to_i64().try_into().ok()).unwrap_or(0),
        };
        let sources = params! { SettingSources {
            uniform_step: uniform.steps::<1>()[0], temperature_step, top_k_step, top_p_step, min_p_step, numbers,
            top_k_type: top_k.map_or(DType::I32, |top_k| top_k.dtype),
        } };
        // Settings that are numbers may show that no row needs a step.
        let lists = vocabulary > BATCH && (temperature.is_some() || numbers.temperature != 0.0);
        let counts = lists && (top_k.is_some() || top_p.is_some() || numbers.top_k != 0 || numbers.top_p < 1.0);

        let wanted = GROUPS_TO_FILL * queue.card.multiprocessors as usize;
        let part_len = vocabulary.div_ceil(wanted.div_ceil(rows).max(1)).min(LONGEST_PART);
        let part_len = part_len.max(vocabulary.div_ceil(SAMPLE_DIGITS)).next_multiple_of(BATCH);
        let (count, capacity) = (vocabulary.div_ceil(part_len), if lists { vocabulary / LISTED_ONE_IN } else { 0 });
        let unit = (1u64 << (63 - vocabulary.next_power_of_two().ilog2())) as f32;
        // The kernels that share peaks must share out a part alike.
        let group = if vocabulary <= BATCH / 4 && rows > GROUP as usize { SMALL_GROUP } else { GROUP };
        let group =
            queue.group(shortlist::COUNT_BINS, queue.group(shortlist::MAKE_SHORTLIST, queue.group(survey, group)?)?)?;
        let most_by_peaks = vocabulary / (part_len / group as usize) / PEAKS_FOR_EACH_KEPT;
        let has_quads = stride.is_multiple_of(4) && queue.card.is_aligned(logits.memory, 4 * logits.dtype.size());
        let op = params! { Sample {
            rows, stride, parts: count, vocabulary: vocabulary as u32, part_len: part_len as u32, capacity: capacity as u32,
            unit, dtype: logits.dtype, index_size: y.dtype.size() as u32, has_quads, most_by_peaks: most_by_peaks as u32,
        } };

        let room = |bytes: usize| queue.call.scratch(rows * bytes);
        let room_if = |is_needed: bool, bytes| -> Result<Option<Memory>> { is_needed.then(|| room(bytes)).transpose() };
        let (parts, settings) = (room(count * size_of::<Part>())?, room(size_of::<Settings>())?);
        let (shortlists, bins) = (room(size_of::<Shortlist>())?, room_if(counts, SAMPLE_BINS * size_of::<u32>())?);
        let (candidates, fault) = (room_if(lists, capacity * size_of::<Candidate>())?, queue.call.fault());
        let peaks = room_if(counts, count * group as usize * size_of::<f32>())?;
        // SAFETY: the parameters describe the op's tensors and this scratch memory, of which each launch writes all that
        // the later ones read.
        unsafe {
            let args = params! { SurveyArgs {
                parts, settings, shortlists, bins, peaks, logits, uniform, temperature, top_k, top_p, min_p, op, sources,
            } };
            queue.launch_flat(survey, rows * count, group, &args)?;
            if counts {
                let args = params! { CountBinsArgs { bins, parts, settings, peaks, logits, op } };
                queue.launch_flat(shortlist::COUNT_BINS, rows * count, group, &args)?;
            }
            if lists {
                let args =
                    params! { MakeShortlistArgs { candidates, shortlists, parts, bins, settings, peaks, logits, op } };
                queue.launch_flat(shortlist::MAKE_SHORTLIST, rows * count, group, &args)?;
            }
            let args = params! { DrawArgs { y, fault, candidates, shortlists, parts, settings, logits, op } };
            queue.launch_flat(shortlist::DRAW, rows, queue.group(shortlist::DRAW, group)?, &args)
        }
    }
}
