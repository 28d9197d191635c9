//! The nodes of a region, and the walk over them that makes a plan.

use parking_lot::Mutex;
use tract_core::internal::*;
use tract_core::ops::konst::Const;

use super::{Call, Rule};
use crate::Gral;
use crate::plan::{Plan, Strided};
use crate::types::{as_device_bytes, on_device, sizes, substituted};

pub(crate) struct Subgraph {
    model: Arc<TypedModel>,
    /// In order, less the constants. One with no rule depends on weights and sizes alone, and tract works it out.
    nodes: Vec<(usize, Option<Rule>)>,
    pub(crate) inputs: Vec<OutletId>,
    pub(crate) outputs: Vec<OutletId>,
    /// Those that are bound outside it.
    pub(crate) symbols: Vec<Symbol>,
    /// The values that depend on weights alone. They are kept so that all plans share one copy on the device.
    fixed: Mutex<HashMap<OutletId, Arc<Tensor>>>,
}

struct Walk<'s> {
    subgraph: &'s Subgraph,
    plan: Plan,
    symbols: SymbolValues,
    known: HashMap<OutletId, Arc<Tensor>>,
    tensors: HashMap<OutletId, Strided>,
}

impl Subgraph {
    pub(crate) fn new(
        model: Arc<TypedModel>,
        nodes: Vec<(usize, Option<Rule>)>,
        inputs: Vec<OutletId>,
        outputs: Vec<OutletId>,
        symbols: Vec<Symbol>,
    ) -> Self {
        Self { model, nodes, inputs, outputs, symbols, fixed: Mutex::default() }
    }

    fn fact(&self, outlet: OutletId) -> &TypedFact {
        &self.model.node(outlet.node).outputs[outlet.slot].fact
    }

    /// All of the model's, since an op may hold one that no shape shows.
    pub(crate) fn all_symbols(&self) -> Vec<Symbol> {
        self.model.symbols.all_symbols()
    }

    pub(crate) fn output_facts(&self) -> impl Iterator<Item = &TypedFact> {
        self.outputs.iter().map(|&output| self.fact(output))
    }

    pub(crate) fn plan(&self, shapes: &[Vec<usize>], symbols: &SymbolValues, runtime: &Gral) -> TractResult<Plan> {
        let (known, tensors) = (self.fixed.lock().clone(), HashMap::new());
        let mut walk = Walk { subgraph: self, plan: Plan::default(), symbols: symbols.clone(), known, tensors };
        for (&input, shape) in self.inputs.iter().zip(shapes) {
            let tensor = walk.plan.alloc(dtype(self.fact(input))?, shape);
            walk.plan.inputs.push(tensor.clone());
            walk.tensors.insert(input, tensor);
        }
        for (id, rule) in &self.nodes {
            let node = self.model.node(*id);
            match rule {
                Some(rule) => walk.lower(node, rule, runtime),
                None => walk.evaluate(node),
            }
            .with_context(|| format!("Planning {node}"))?;
        }
        let Walk { mut plan, tensors, .. } = walk;
        plan.outputs = self.outputs.iter().map(|output| plan.row_major(&tensors[output])).collect();
        plan.fuse();
        log::debug!("planned {} nodes as {} steps, for inputs of {shapes:?}", self.nodes.len(), plan.steps.len());
        Ok(plan)
    }
}

fn dtype(fact: &TypedFact) -> TractResult<gral::DType> {
    on_device(fact.datum_type).with_context(|| format!("gral has no type for {fact:?}"))
}

impl Walk<'_> {
    fn known(&self, outlet: OutletId) -> TractResult<Arc<Tensor>> {
        let constant = self.subgraph.model.node(outlet.node).op_as::<Const>().map(Const::val);
        substituted(constant.or(self.known.get(&outlet)).context("an input is not known yet")?, &self.symbols)
    }

    fn tensor(&mut self, outlet: OutletId) -> TractResult<Strided> {
        if !self.tensors.contains_key(&outlet) {
            let tensor = as_device_bytes(&self.known(outlet)?, &self.symbols)?;
            self.tensors.insert(outlet, self.plan.constant(tensor, dtype(self.subgraph.fact(outlet))?));
        }
        Ok(self.tensors[&outlet].clone())
    }

    fn evaluate(&mut self, node: &TypedNode) -> TractResult<()> {
        // A later node may need a size that only this one's result tells.
        if self.known.contains_key(&node.id.into()) && node.outputs.iter().all(|output| output.fact.shape.is_concrete())
        {
            return Ok(());
        }
        let inputs: TVec<_> =
            node.inputs.iter().map(|&input| Ok(self.known(input)?.into_tvalue())).collect::<TractResult<_>>()?;
        let Subgraph { model, fixed, .. } = self.subgraph;
        let is_weight = |&input: &OutletId| {
            let is_fixed = model.node(input.node).op_is::<Const>() || fixed.lock().contains_key(&input);
            is_fixed && self.subgraph.fact(input).datum_type != DatumType::TDim
        };
        // An op's own fields can hold symbols too, as a slice's bounds do. It then fails without their values.
        let unbound = || node.op.eval_out_of_plan(inputs.clone()).ok().flatten();
        let (values, is_fixed) = match node.inputs.iter().all(is_weight).then(unbound).flatten() {
            Some(values) => (values, true),
            None => {
                (node.op.eval(&EvalContext { symbols: &self.symbols, ..EvalContext::out_of_plan() }, inputs)?, false)
            }
        };
        for (slot, (value, output)) in values.into_iter().zip(&node.outputs).enumerate() {
            for (size, &len) in output.fact.shape.iter().zip(value.shape()) {
                if let TDim::Sym(symbol) = size.eval(&self.symbols) {
                    self.symbols.set(&symbol, len as i64);
                }
            }
            let (outlet, value) = (OutletId::new(node.id, slot), value.into_arc_tensor());
            if is_fixed {
                fixed.lock().insert(outlet, value.clone());
            }
            self.known.insert(outlet, value);
        }
        Ok(())
    }

    fn lower(&mut self, node: &TypedNode, rule: &Rule, runtime: &Gral) -> TractResult<()> {
        let (tensors, parameters) = node.inputs.split_at(rule.tensors.min(node.inputs.len()));
        let x = tensors.iter().map(|&input| self.tensor(input)).collect::<TractResult<_>>()?;
        let parameters = parameters.iter().map(|&input| self.known(input)).collect::<TractResult<_>>()?;
        let fact = &node.outputs[0].fact;
        let (shape, symbols) = (sizes(fact, &self.symbols)?, &self.symbols);
        let call = Call { x, parameters, dtype: dtype(fact)?, shape, symbols, runtime };
        let results = if call.shape.contains(&0) {
            let empty = |output: &Outlet<TypedFact>| Ok(self.plan.alloc(dtype(&output.fact)?, &call.shape));
            node.outputs.iter().map(empty).collect::<TractResult<_>>()?
        } else {
            (rule.apply)(&mut self.plan, &call)?
        };
        for (slot, (result, output)) in results.into_iter().zip(&node.outputs).enumerate() {
            let fits = result.shape == call.shape && result.dtype == dtype(&output.fact)?;
            ensure!(fits, "it gives {} {:?}, and tract expects {:?}", result.dtype, result.shape, output.fact);
            self.tensors.insert(OutletId::new(node.id, slot), result);
        }
        Ok(())
    }
}
