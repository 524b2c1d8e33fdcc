-- Argo CD's health of a MachineConfigPool, in either dialect. Argo CD gives the object as `obj`.
local status, conditions = obj.status or {}, {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local function holds(kind)
  return conditions[kind] ~= nil and conditions[kind].status == "True"
end
local function health(word, kind)
  return { status = word, message = (conditions[kind] or {}).message or "" }
end

-- The hook that lifts the hold runs only once all is healthy, and a sync may be what fixes the pool.
if (obj.metadata.annotations or {})["pilotlight.dev/hold"] ~= nil then
  return { status = "Healthy", message = "waiting until the sync is whole" }
elseif status.conditions == nil or (status.observedGeneration or obj.metadata.generation) < obj.metadata.generation then
  return { status = "Progressing", message = "the controller has not seen this version yet" }
elseif holds("Degraded") then
  return health("Degraded", "Degraded")
elseif holds("RevisionFailed") then
  return health("Degraded", "RevisionFailed")
elseif holds("DrainStuck") then
  return health("Degraded", "DrainStuck")
elseif holds("Updated") then
  return health("Healthy", "Updated")
elseif holds("Ready") then
  return health("Healthy", "Ready")
end
return health(obj.spec.paused and "Suspended" or "Progressing", conditions["Ready"] and "Ready" or "Updating")
