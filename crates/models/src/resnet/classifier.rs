//! A ResNet from timm's files, with its preprocessing and its classes' names.

use anyhow::{Context, Result, bail, ensure};
use gral::Stream;
use image::RgbImage;
use serde::Deserialize;
use serde_json::json;

use super::parameters::{Architecture, Filter, Layer, RESNET18};
use super::{Options, Parameters, ResNet};
use crate::files::{Folder, Settings};
use crate::picture::{self, Preprocessing};
use crate::weights::Weights;

/// PyTorch's default, which timm's ResNets keep.
const BATCH_NORM_EPS: f64 = 1e-5;

#[derive(Deserialize)]
struct ConfigFile {
    num_classes: usize,
    label_names: Option<Vec<String>>,
    pretrained_cfg: Preprocessing,
}

/// A trained ResNet, on the host.
pub struct Classifier {
    parameters: Parameters,
    preprocessing: Preprocessing,
    names: Vec<String>,
}

impl Classifier {
    /// Reads a timm model's `config.json` and weights.
    pub fn open(folder: &Folder) -> Result<Self> {
        Self::read(folder).with_context(|| format!("cannot run {folder}"))
    }

    fn read(folder: &Folder) -> Result<Self> {
        let architecture = match folder.architecture()?.as_str() {
            "resnet18" => RESNET18,
            "resnet34" => Architecture { depths: [3, 4, 6, 3], bottleneck: false },
            "resnet50" => Architecture { depths: [3, 4, 6, 3], bottleneck: true },
            "resnet101" => Architecture { depths: [3, 4, 23, 3], bottleneck: true },
            "resnet152" => Architecture { depths: [3, 8, 36, 3], bottleneck: true },
            other => {
                bail!("the architecture is `{other}`, and this command runs only timm's resnet18, 34, 50, 101 and 152")
            }
        };
        let config: ConfigFile = folder.json("config.json")?;
        check_arguments(&folder.settings("config.json")?, config.num_classes)?;
        ensure!(config.num_classes > 0, "it has no classifier");
        config.pretrained_cfg.side()?;
        let weights = Weights::from_folder(folder)?;
        let mut layer = |name: &str, norm: Option<&str>, filter| read_layer(&weights, name, norm, filter);
        let parameters = Parameters::assemble(architecture, config.num_classes, &mut layer)?;
        weights.check_all_used(|name| name.ends_with(".num_batches_tracked"))?;
        let names = config.label_names.or(Some(picture::imagenet_names()));
        let names = names.filter(|names| names.len() == config.num_classes);
        let names = names.unwrap_or_else(|| (0..config.num_classes).map(|class| format!("class {class}")).collect());
        Ok(Self { parameters, preprocessing: config.pretrained_cfg, names })
    }

    /// The name of each class.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Runs the network on one picture. The batch and the side in `options` are replaced.
    pub fn logits(&self, stream: &Stream, picture: &RgbImage, options: Options) -> Result<Vec<f32>> {
        let input = self.preprocessing.apply(picture)?;
        let options = Options { batch: 1, side: self.preprocessing.side()?, ..options };
        let mut network = ResNet::new(stream, &self.parameters, options)?;
        network.set_input(&input)?;
        network.launch()?;
        Ok(network.logits()?)
    }
}

/// timm builds the network with `model_args`, many of which change no tensor's shape.
fn check_arguments(config: &Settings, classes: usize) -> Result<()> {
    const FOR_TRAINING: [&str; 4] = ["drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"];
    let defaults = [
        ("num_classes", json!(classes)),
        ("in_chans", json!(3)),
        ("global_pool", json!("avg")),
        ("output_stride", json!(32)),
        ("act_layer", json!("relu")),
    ];
    config.refuse(&[("global_pool", json!("avg"))])?;
    let arguments = config.section("model_args")?;
    arguments.refuse(&defaults)?;
    arguments.refuse_others(&defaults.iter().map(|(key, _)| *key).chain(FOR_TRAINING).collect::<Vec<_>>())
}

fn read_layer(file: &Weights, name: &str, norm: Option<&str>, filter: Filter) -> Result<Layer> {
    let vector = |layer: &str, part: &str| file.shaped(&format!("{layer}.{part}"), &[filter.outputs])?.to_f32();
    let Some(norm) = norm else {
        let weights = file.shaped(&format!("{name}.weight"), &[filter.outputs, filter.inputs])?.to_f32()?;
        return Ok(Layer { filter, weights, bias: vector(name, "bias")? });
    };
    let mut weights = file.shaped(&format!("{name}.weight"), &filter.shape())?.to_f32()?;
    let mut bias = vector(norm, "bias")?;
    let (scale, mean, variance) =
        (vector(norm, "weight")?, vector(norm, "running_mean")?, vector(norm, "running_var")?);
    let taps = weights.len() / filter.outputs;
    for (channel, weights) in weights.chunks_mut(taps).enumerate() {
        let factor = f64::from(scale[channel]) / (f64::from(variance[channel]) + BATCH_NORM_EPS).sqrt();
        weights.iter_mut().for_each(|weight| *weight = (f64::from(*weight) * factor) as f32);
        bias[channel] = (f64::from(bias[channel]) - f64::from(mean[channel]) * factor) as f32;
    }
    Ok(Layer { filter, weights, bias })
}
