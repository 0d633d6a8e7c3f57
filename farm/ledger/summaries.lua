-- Reads what a listing needs of many runs at once.

local function waiting_targets(run, on_gpus)
  local waiting = {}
  for _, target in ipairs(targets_of(run)) do
    if call('EXISTS', keys.waiting(run, target), keys.sent(run, target)) > 0 then
      waiting[#waiting + 1] = target == 'any' and on_gpus and 'gpu' or target
    end
  end
  return table.concat(waiting, ' ')
end

-- A run of format 2 or 3 has no heading, but its record has the same fields.
local function summary(run)
  local flat, fields = call('HMGET', keys.run(run), unpack(SUMMARY_FIELDS)), {id = run}
  for i, name in ipairs(SUMMARY_FIELDS) do fields[name] = flat[i] or nil end
  if not fields.state then return nil end
  fields.heading = fields.heading or call('HGET', keys.run(run), 'record')
  fields.targets = waiting_targets(run, fields.on_gpus)
  return fields
end

function operations.summaries(...)
  local found = {}
  for _, run in ipairs({...}) do found[#found + 1] = summary(run) end
  return found
end

function operations.runs_before(bound, most)
  local runs = call('ZREVRANGEBYSCORE', keys.runs(), bound, '-inf', 'LIMIT', 0, most)
  return {runs = runs, next = #runs == tonumber(most) and '(' .. call('ZSCORE', keys.runs(), runs[#runs])}
end

function operations.first_of_user(user, ...)
  for _, run in ipairs({...}) do
    if call('HGET', keys.run(run), 'user') == user then return run end
  end
end
