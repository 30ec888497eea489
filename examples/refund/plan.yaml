# toolkernel serve --config examples/refund/toolkernel.toml
# toolkernel plan run examples/refund/plan.yaml --facts '{"order_id": "small"}'
#
# "large" needs approval, "disputed" is escalated, and "closed-card" fails and is undone.
id: refund-an-order
tasks:
  - id: order
    tool_name: get_order
    input_from: { order_id: context.order_id }
  - id: risk
    tool_name: assess_risk
    input_from: { disputes: outputs.order.disputes }
  - id: restock
    tool_name: restock
    input_from: { order_id: context.order_id }
    compensation:
      tool_name: unstock
      input_from: { order_id: context.order_id }
  - id: refund
    tool_name: refund
    input_from: { order_id: context.order_id, amount: outputs.order.total }
    verify: [output.refunded == outputs.order.total]
  - id: escalate
    tool_name: escalate
    input_from: { order_id: context.order_id }
  - id: notify
    tool_name: notify
    input_from: { order_id: context.order_id }
edges:
  - { source: order, target: risk }
  - { source: risk, target: restock, guard: 'outputs.risk.riskTier != "HIGH"' }
  - { source: risk, target: escalate, guard: 'outputs.risk.riskTier == "HIGH"' }
  - { source: restock, target: refund }
  - { source: refund, target: notify }
  - { source: escalate, target: notify }
