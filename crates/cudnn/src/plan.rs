//! Chooses among cuDNN's engines.

use std::fmt;
use std::sync::{Arc, Mutex};

use gral_cuda::FloatType;

use crate::descriptor::Descriptor;
use crate::graph::OperationGraph;
use crate::search::Bench;
use crate::sys::{
    cudnnBackendAttributeName_t as Name, cudnnBackendBehaviorNote_t as Behavior, cudnnBackendDescriptorType_t as Kind,
    cudnnBackendHeurMode_t as Heuristic, cudnnBackendNumericalNote_t as Note,
};
use crate::{Convolution, Error, ErrorKind, Handle, Result};

/// A way to run one [`Convolution`], with any handle of the context that it was made in.
pub struct Plan {
    /// cuDNN does not promise that two threads can run one plan at once.
    pub(crate) descriptor: Mutex<Descriptor>,
    pub(crate) convolution: Convolution,
    workspace_bytes: usize,
    engine: Engine,
    pub(crate) maker: Arc<crate::handle::Inner>,
}

impl Plan {
    /// What it runs.
    pub fn convolution(&self) -> &Convolution {
        &self.convolution
    }

    /// The scratch memory that each run needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("Plan");
        plan.field("engine", &self.engine.index).field("workspace_bytes", &self.workspace_bytes).finish_non_exhaustive()
    }
}

/// An engine with its knobs set, as the heuristics propose it.
pub(crate) struct Engine {
    configuration: Descriptor,
    index: i64,
    /// Whether making a plan of it runs a compiler, for a second or so.
    pub compiles: bool,
    _graph: Arc<OperationGraph>,
}

impl Engine {
    /// The engine, if its arithmetic is what `convolution` allows.
    fn vet(configuration: Descriptor, graph: &Arc<OperationGraph>, convolution: &Convolution) -> Result<Option<Self>> {
        let blank = Descriptor::new(Kind::CUDNN_BACKEND_ENGINE_DESCRIPTOR)?;
        let engine = configuration.get(Name::CUDNN_ATTR_ENGINECFG_ENGINE, blank)?;
        let most = Note::CUDNN_NUMERICAL_NOTE_TYPE_COUNT.0 as usize;
        let notes = engine.get_up_to(Name::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, most, || Ok(Note(0)))?;
        if !notes.into_iter().all(|note| allows(convolution, note)) {
            return Ok(None);
        }
        let most = Behavior::CUDNN_BEHAVIOR_NOTE_TYPE_COUNT.0 as usize;
        let behaviors = engine.get_up_to(Name::CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, most, || Ok(Behavior(0)))?;
        let compiles = behaviors.contains(&Behavior::CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
        let index = engine.get(Name::CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 0)?;
        Ok(Some(Self { configuration, index, compiles, _graph: graph.clone() }))
    }
}

fn allows(convolution: &Convolution, note: Note) -> bool {
    match note {
        // On f32 the tensor cores mean TF32.
        Note::CUDNN_NUMERICAL_NOTE_TENSOR_CORE => convolution.tf32 || convolution.float != FloatType::F32,
        Note::CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS | Note::CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION => {
            false
        }
        Note::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
        | Note::CUDNN_NUMERICAL_NOTE_FFT
        | Note::CUDNN_NUMERICAL_NOTE_WINOGRAD
        | Note::CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4
        | Note::CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6
        | Note::CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13 => convolution.any_algorithm,
        _ => true,
    }
}

/// `None` for a failure that is particular to one engine. cuDNN reports those under several statuses.
pub(crate) fn unless_unfit<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceLost) => Err(error),
        Err(_) => Ok(None),
    }
}

pub(crate) fn no_engine(convolution: &Convolution) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cuDNN has no engine for {convolution:?}"))
}

impl Handle {
    /// The plan that cuDNN's heuristics expect to be fastest, among those whose workspace is at most 1 GiB. Engines
    /// that must be compiled first come last. The same library and device give the same plan.
    ///
    /// The plan is first run once, on memory of its own. Some engines turn a NaN under a ReLU into 0, and some do so with
    /// −∞ even where there is no ReLU (in cuDNN 9.14, those for f16 with few channels). One for the filter's
    /// gradient rounds as Winograd's method does. No note of theirs tells.
    pub fn plan(&mut self, convolution: &Convolution) -> Result<Plan> {
        self.aside(|handle| handle.likeliest(convolution))
    }

    fn likeliest(&mut self, convolution: &Convolution) -> Result<Plan> {
        let mut engines = self.engines(convolution)?;
        engines.sort_by_key(|engine| engine.compiles);
        let mut bench = Bench::new(self.stream(), convolution)?;
        let mut has_tried = false;
        for engine in engines {
            // A plain sum that fails on every built engine has an odd shape, on which a compiled one may fault.
            if engine.compiles && has_tried && !convolution.relu {
                break;
            }
            let Some(plan) = self.build(engine, convolution)? else { continue };
            if bench.works(self, &plan)? {
                return Ok(plan);
            }
            has_tried |= !plan.engine.compiles;
        }
        Err(no_engine(convolution))
    }

    /// The engines that `convolution` allows, likeliest first.
    pub(crate) fn engines(&mut self, convolution: &Convolution) -> Result<Vec<Engine>> {
        self.enter(|handle| {
            let graph = Arc::new(OperationGraph::new(handle, convolution)?);
            let mut engines = Vec::new();
            for mode in [Heuristic::CUDNN_HEUR_MODE_A, Heuristic::CUDNN_HEUR_MODE_FALLBACK] {
                let heuristics = Descriptor::new(Kind::CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
                    .set(Name::CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &graph.descriptor)?
                    .set(Name::CUDNN_ATTR_ENGINEHEUR_MODE, &mode)?;
                let blank = || Descriptor::new(Kind::CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
                let proposed =
                    heuristics.finalize().and_then(|it| it.get_all(Name::CUDNN_ATTR_ENGINEHEUR_RESULTS, blank));
                for configuration in unless_unfit(proposed)?.unwrap_or_default() {
                    engines.extend(unless_unfit(Engine::vet(configuration, &graph, convolution))?.flatten());
                }
            }
            Ok(engines)
        })
    }

    /// A plan of `engine`, unless it turns out not to fit.
    pub(crate) fn build(&mut self, engine: Engine, convolution: &Convolution) -> Result<Option<Plan>> {
        let maker = self.inner.clone();
        let plan = unless_unfit(self.enter(|handle| {
            let descriptor = Descriptor::new(Kind::CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
                .set(Name::CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &handle)?
                .set(Name::CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &engine.configuration)?
                .finalize()?;
            let workspace_bytes = descriptor.get(Name::CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 0i64)? as usize;
            Ok(Plan { descriptor: descriptor.into(), convolution: *convolution, workspace_bytes, engine, maker })
        }))?;
        Ok(plan.filter(|plan| plan.workspace_bytes <= 1 << 30))
    }
}
