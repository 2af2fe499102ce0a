use crate::chunk::Chunk;
use crate::error::Result;
use crate::operator::StepContext;

/// Calls an operator that a step holds within itself, and gives what that emits.
pub(super) fn emitted_by(
    cx: &mut StepContext,
    call: impl FnOnce(&mut StepContext) -> Result<()>,
) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    let mut keep = |_, chunk| chunks.push(chunk);
    let mut own = StepContext {
        epoch: cx.epoch,
        watermark: cx.watermark,
        previous: cx.previous,
        table: cx.table.clone(),
        pass_on: Some(&mut keep),
        ..StepContext::default()
    };
    call(&mut own)?;
    cx.counts += own.counts;
    cx.rejected.append(&mut own.rejected);
    drop(own);
    Ok(chunks)
}
