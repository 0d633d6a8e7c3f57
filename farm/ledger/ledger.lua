-- Every change to a run. Each operation is atomic, and safe to repeat when its reply was lost.
-- Only a new run's keys are written otherwise, by submission.py, and nobody sees those before `commit`.
-- A batch is waiting, then sent (a Celery task names it), then leased, and then finished or waiting again.
-- A server that is out of memory refuses a script only at its first write, and never refuses a deletion.

local LEASE_S, OUTAGE_S = 10, 3
local SWEEP_EVERY_MS = 200
local REMOVED_AT_ONCE = 256 -- batches
local FAILURES_KEPT = 50
local FIRST_FORMAT_TO_GROW = 3

local function holds(ref, token) return call('HGET', keys.holders(), ref) == token end
local function format_of(run) return tonumber(call('HGET', keys.run(run), 'format')) end

-- For the time left. A holder reports well within a lease, so in a longer gap the run was waiting.
local function count_work(run)
  local last = call('HMGET', keys.run(run), 'busy_at', 'busy_s')
  local gap = now - (last[1] or now)
  call('HSET', keys.run(run), 'busy_at', now, 'busy_s', (last[2] or 0) + ((gap > 0 and gap < LEASE_S) and gap or 0))
end

local function end_lease(ref)
  local run, _, batch = split(ref)
  call('ZREM', keys.leases(), ref)
  call('HDEL', keys.holders(), ref)
  call('HDEL', keys.progress(run, batch), 'running', 'again')
end

local function reap(ref)
  local run, _, batch = split(ref)
  local running = call('HGET', keys.progress(run, batch), 'running')
  end_lease(ref)
  if running then call('HINCRBY', keys.progress(run, batch), 'deaths:' .. running, 1) end
  enqueue(ref)
end

-- Returns whether any are left.
local function remove_some_batches(run)
  local left = tonumber(call('HGET', keys.removing(), run) or 0)
  local first = math.max(left - REMOVED_AT_ONCE, 0)
  for batch = first, left - 1 do call('UNLINK', keys.results(run, batch), keys.progress(run, batch)) end
  if first > 0 then call('HSET', keys.removing(), run, first) else call('HDEL', keys.removing(), run) end
  return first > 0
end

function operations.sweep()
  local is_after_outage = now - tonumber(call('GET', keys.swept()) or 0) > OUTAGE_S
  drop_silent_workers(is_after_outage)
  -- Nobody could renew meanwhile, so the holders get a whole lease to show that they live.
  for _, ref in ipairs(is_after_outage and call('ZRANGE', keys.leases(), 0, -1) or {}) do
    call('ZADD', keys.leases(), now + LEASE_S, ref)
  end
  call('SET', keys.swept(), now)
  for _, ref in ipairs(call('ZRANGEBYSCORE', keys.leases(), '-inf', now)) do
    if format_of((split(ref))) <= FORMAT then reap(ref) end
  end
  tend_lanes()
  local half_removed = call('HKEYS', keys.removing())[1]
  if half_removed then remove_some_batches(half_removed) end
end

-- All that a worker does twice a second. However many there are, they share a few sweeps a second.
function operations.beat(worker, record, is_gpu, ref, token)
  operations.announce(worker, record, is_gpu)
  local is_held, too_new = ref and operations.renew(ref, token), {}
  if call('SET', keys.sweeping(), 1, 'NX', 'PX', SWEEP_EVERY_MS) then
    adopt_older_runs()
    operations.sweep()
  end
  local latest = call('HGETALL', keys.formats())
  for i = 1, #latest, 2 do
    if tonumber(latest[i]) > FORMAT then too_new[latest[i + 1]] = tonumber(latest[i]) end
  end
  return {is_held = is_held or false, too_new = too_new}
end

function operations.lease(ref, token, is_gpu)
  local run, _, batch = split(ref)
  if not holds(ref, token) then
    if not take(ref, is_gpu == '1') or call('HSETNX', keys.holders(), ref, token) == 0 then return false end
    call('ZADD', keys.leases(), now + LEASE_S, ref)
  end
  local progress, flat = {}, call('HGETALL', keys.progress(run, batch))
  for i = 1, #flat, 2 do progress[flat[i]] = flat[i + 1] end
  local recorded = table.concat(call('HKEYS', keys.results(run, batch)), ' ')
  local batches = call('HGET', keys.run(run), 'batches')
  return {batch = call('HGET', keys.batches(run), batch), batches = batches, progress = progress, recorded = recorded}
end

function operations.renew(ref, token)
  if not holds(ref, token) then return false end
  call('ZREM', keys.leases(), ref)
  call('ZADD', keys.leases(), now + LEASE_S, ref)
  count_work((split(ref)))
  return true
end

function operations.begin(ref, token, case)
  if not holds(ref, token) then return false end
  local run, _, batch = split(ref)
  call('HSET', keys.progress(run, batch), 'running', case)
  call('HSETNX', keys.run(run), 'started_at', now)
  count_work(run)
  return true
end

-- Begins a call that a script times, as a further case of the script's batch. `summary` is of all its calls so far.
function operations.add_call(ref, token, script, case, group, summary)
  if not holds(ref, token) then return false end
  local run, _, batch = split(ref)
  if call('HSETNX', keys.progress(run, batch), 'call:' .. case, group) == 1 then
    call('HINCRBY', keys.run(run), 'calls', 1)
    call('HSET', keys.run(run), 'calls:' .. batch, summary)
    call('HDEL', keys.progress(run, batch), 'deaths:' .. script) -- it has come further than ever
  end
  return operations.begin(ref, token, case)
end

local function generation_of(run, batch, case) return call('HGET', keys.progress(run, batch), 'generation:' .. case) or '0' end

local function store(run, batch, case, generation, status, result, environment_key, environment)
  if call('HSETNX', keys.results(run, batch), case .. ':' .. generation, result) == 1 then
    call('HINCRBY', keys.run(run), 'count:' .. status, 1)
    call('HSETNX', keys.environments(run), environment_key, environment)
    if FAILED[status] then
      call('LPUSH', keys.failures(), table.concat({now, run, batch, case, generation}, ' '))
      call('LTRIM', keys.failures(), 0, FAILURES_KEPT - 1)
    end
  end
end

-- Returns whether the generation was the latest.
local function supersede(run, batch, case, generation, status)
  if generation_of(run, batch, case) ~= generation then return false end
  call('HINCRBY', keys.progress(run, batch), 'generation:' .. case, 1)
  call('HDEL', keys.progress(run, batch), 'deaths:' .. case)
  call('HINCRBY', keys.run(run), 'count:' .. status, -1)
  return true
end

-- `parts` is "FIRST SIZE SIZE ...": the first of some consecutive batches, and how many cases each has.
local function is_last_missing(run, own_batch, own_case, parts)
  local numbers = {}
  for number in string.gmatch(parts, '%d+') do numbers[#numbers + 1] = tonumber(number) end
  for part = #numbers, 2, -1 do
    local batch = numbers[1] + part - 2
    local is_whole = batch ~= tonumber(own_batch) and call('EXISTS', keys.progress(run, batch)) == 0
      and call('HLEN', keys.results(run, batch)) == numbers[part]
    for case = is_whole and -1 or numbers[part] - 1, 0, -1 do
      local is_missing = call('HEXISTS', keys.results(run, batch), case .. ':' .. generation_of(run, batch, case)) == 0
      if is_missing ~= (batch == tonumber(own_batch) and case == tonumber(own_case)) then return false end
    end
  end
  return true
end

-- The last result of a tuned point is turned down, so that the run does not end before its worker has held the final.
function operations.record(ref, token, case, generation, status, result, environment_key, environment, parts)
  if not holds(ref, token) then return false end
  local run, _, batch = split(ref)
  if parts and is_last_missing(run, batch, case, parts) then return 'last' end
  store(run, batch, case, generation, status, result, environment_key, environment)
  call('HDEL', keys.progress(run, batch), 'running')
  count_work(run)
  return true
end

-- Takes eight arguments for each result. One that has an earlier status replaces a result, in a new generation.
function operations.record_final(ref, token, ...)
  if not holds(ref, token) then return false end
  local run, _, own_batch = split(ref)
  local given = {...}
  for i = 1, #given, 8 do
    local batch, case, generation, earlier = unpack(given, i, i + 3)
    if earlier == '' then
      store(run, batch, case, generation, unpack(given, i + 4, i + 7))
    elseif supersede(run, batch, case, generation, earlier) then
      store(run, batch, case, generation + 1, unpack(given, i + 4, i + 7))
    end
  end
  call('HDEL', keys.progress(run, own_batch), 'running')
  return true
end

-- For a worker that cannot measure this run yet. Were the run sent again at once, it would shut out lower priorities.
function operations.postpone(ref, token)
  if not holds(ref, token) then return false end
  local run, target = split(ref)
  for _, other in ipairs(call('HKEYS', keys.holders())) do
    local owner, _, batch = split(other)
    if owner == run and call('HEXISTS', keys.progress(run, batch), 'running') == 1 then return true end
  end
  postpone(run, target)
  return true
end

function operations.release(ref, token, finished, hand_on)
  if not holds(ref, token) then return false end
  local run, _, batch = split(ref)
  local again = call('HEXISTS', keys.progress(run, batch), 'again') == 1
  end_lease(ref)
  call('HSET', keys.run(run), 'worked_at', now)
  if finished == '0' or again then
    enqueue(ref)
    if hand_on == '1' then fill_for(split(ref)) end
  end
  return true
end

-- For a worker that is known to be dead: its leases need not run out.
function operations.abandon(worker)
  local holders = call('HGETALL', keys.holders())
  for i = 1, #holders, 2 do
    if string.sub(holders[i + 1], 1, #worker + 1) == worker .. '/' then reap(holders[i]) end
  end
end

-- Makes a run visible. Until now its keys were set to expire, in case its submitter died.
function operations.commit(run, record, heading, user, priority, batches, parts, ...)
  if call('ZSCORE', keys.runs(), run) then return true end
  local staged = call('SMEMBERS', keys.parts(run))
  if call('HLEN', keys.batches(run)) ~= tonumber(batches) or #staged ~= tonumber(parts) then return false end
  for _, key in ipairs(staged) do
    if call('EXISTS', key) == 0 then return false end
  end
  call('HSET', keys.run(run), 'format', FORMAT, 'record', record, 'heading', heading, 'user', user,
    'priority', priority, 'state', 'active', 'batches', batches)
  for _, key in ipairs({keys.batches(run), keys.parts(run), unpack(staged)}) do call('PERSIST', key) end
  for _, target in ipairs({...}) do join_lane(run, target) end
  call('HSET', keys.formats(), FORMAT, run)
  call('ZADD', keys.runs(), now, run)
  return true
end

-- The first value of a field stays.
function operations.note_for_reuse(run, field, value)
  if call('EXISTS', keys.run(run)) == 0 then return false end
  call('SADD', keys.parts(run), keys.reuse(run))
  return call('HSETNX', keys.reuse(run), field, value)
end

function operations.add_piece(run, digest, number, piece)
  if call('EXISTS', keys.run(run)) == 0 then return false end
  call('SADD', keys.parts(run), keys.bundle(run, digest))
  return call('HSETNX', keys.bundle(run, digest), number, piece)
end

-- Appends batches, if the run still has as many as its caller has read. ARGV goes on with each one's target and record.
function operations.grow(run, format, batches, record, cases)
  local found = call('HMGET', keys.run(run), 'batches', 'state', 'format')
  if found[1] ~= batches then return 'changed' end
  if found[2] == 'cancelled' then return 'cancelled' end
  if tonumber(found[3]) < FIRST_FORMAT_TO_GROW or tonumber(found[3]) > tonumber(format) then return 'older' end
  local count, targets = tonumber(batches), {}
  for i = 7, #ARGV, 2 do
    call('HSET', keys.batches(run), count, ARGV[i + 1])
    call('SADD', keys.parts(run), keys.waiting(run, ARGV[i]))
    enqueue(run .. '/' .. ARGV[i] .. '/' .. count)
    count, targets[ARGV[i]] = count + 1, true
  end
  call('HSET', keys.run(run), 'record', record, 'batches', count, 'cases', cases)
  for target in pairs(targets) do fill_for(run, target) end
  return 'grown'
end

local function withdraw(run)
  unschedule(run)
  for _, ref in ipairs(call('HKEYS', keys.holders())) do
    if split(ref) == run then end_lease(ref) end
  end
end

function operations.cancel(run)
  if call('HDEL', keys.run(run), 'state') == 0 then return end -- a deletion first, so that a full server takes it
  set_term(run, 'state', 'cancelled')
  call('HSET', keys.run(run), 'worked_at', now)
  withdraw(run)
end

-- The run is gone at once. Returns whether it has batches left to delete, which another call or a sweep does.
function operations.remove(run)
  call('ZREM', keys.runs(), run)
  withdraw(run)
  local batches = call('HGET', keys.run(run), 'batches')
  if batches then call('HSET', keys.removing(), run, batches) end
  for _, key in ipairs(call('SMEMBERS', keys.parts(run))) do call('UNLINK', key) end
  call('UNLINK', keys.run(run), keys.batches(run), keys.environments(run), keys.parts(run))
  return remove_some_batches(run)
end

-- Queues a batch again, in a new generation for each case given as "case generation status".
function operations.retry(ref, ...)
  local run, target, batch = split(ref)
  if call('EXISTS', keys.run(run)) == 0 then return false end
  set_term(run, 'state', 'active')
  local progress = keys.progress(run, batch)
  for _, failure in ipairs({...}) do
    supersede(run, batch, string.match(failure, '(%d+) (%d+) (%a+)'))
  end
  if call('HEXISTS', keys.holders(), ref) == 1 then
    call('HSET', progress, 'again', 1)
  elseif call('HEXISTS', keys.sent(run, target), batch) == 0 then
    enqueue(ref)
  end
  return true
end
