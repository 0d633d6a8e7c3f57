-- Every change to a run or the roster. Each operation is atomic, and safe to repeat when its reply was lost.
-- Only a new run's keys are written otherwise, by submission.py, and nobody sees those before `commit`.
-- ARGV is the operation's name and its arguments; the reply is JSON. `keys` comes from keys.py.
-- A batch is waiting, then sent (a Celery task names it), then leased, and then finished or waiting again.
-- A server that is out of memory refuses a script only at its first write, and never refuses a deletion.

local LEASE_S, ALIVE_S, RESEND_S, OUTAGE_S = 10, 10, 3, 3
local GPU_ALIVE_S = 60 -- long enough for a frozen worker to be replaced before CPUs take its cases
local call = redis.call
if redis.replicate_commands then redis.replicate_commands() end
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6
local sends = {} -- the tasks that the caller must publish
local operations = {}

local function split(name) return string.match(name, '([^/]+)/([^/]+)/?(.*)') end
local function count_alive(key) return call('ZCOUNT', key, now, '+inf') end
local function has_gpus() return call('EXISTS', keys.gpus_alive()) == 1 end
-- A run that a GPU has begun waits for another, since a CPU's times would not be comparable.
local function is_for_gpus(run) return has_gpus() or call('HEXISTS', keys.run(run), 'on_gpus') == 1 end
local function holds(ref, token) return call('HGET', keys.holders(), ref) == token end
local function format_of(run) return tonumber(call('HGET', keys.run(run), 'format')) end

local function queue_of(run, target)
  if target == 'any' then target = is_for_gpus(run) and 'gpu' or 'cpu' end
  return keys.queue(format_of(run), target)
end

local function send(run, target, batch, queue)
  call('HSET', keys.sent(run, target), batch, (now + RESEND_S) .. ' ' .. queue)
  sends[run .. '/' .. target .. '/' .. batch] = queue
end

-- Only a window of each run is in the queue, so the queue takes runs in turn.
local function fill_window(run, target)
  local room = 1 + math.floor(count_alive(keys.alive()) / 16) - call('HLEN', keys.sent(run, target))
  if room <= 0 then return end
  local popped = call('ZPOPMIN', keys.waiting(run, target), room)
  for i = 1, #popped, 2 do send(run, target, popped[i], queue_of(run, target)) end
end

local function enqueue(ref)
  local run, target, batch = split(ref)
  call('ZADD', keys.waiting(run, target), batch, batch)
  call('SADD', keys.targets(), run .. '/' .. target)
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

-- A task that is overdue and no longer in its queue has vanished. One that is still there only waits its turn.
local function resend_lost(run, target, messages)
  local queue = queue_of(run, target)
  local sent = call('HGETALL', keys.sent(run, target))
  for i = 1, #sent, 2 do
    local deadline, sent_to = string.match(sent[i + 1], '(%S+) (.+)')
    if sent_to ~= queue then
      send(run, target, sent[i], queue)
    elseif tonumber(deadline) < now then
      messages[queue] = messages[queue] or table.concat(call('LRANGE', queue, 0, -1))
      local task_id = '"' .. run .. '/' .. target .. '/' .. sent[i] .. '"'
      if not string.find(messages[queue], task_id, 1, true) then send(run, target, sent[i], queue) end
    end
  end
end

function operations.sweep(format)
  call('ZREMRANGEBYSCORE', keys.alive(), '-inf', now)
  if now - tonumber(call('GET', keys.swept()) or 0) > OUTAGE_S then
    -- Nobody could renew meanwhile, so the holders get a whole lease to show that they live.
    for _, ref in ipairs(call('ZRANGE', keys.leases(), 0, -1)) do call('ZADD', keys.leases(), now + LEASE_S, ref) end
    for _, worker in ipairs(call('ZRANGE', keys.gpus_alive(), 0, -1)) do
      call('ZADD', keys.gpus_alive(), now + GPU_ALIVE_S, worker)
    end
  end
  call('SET', keys.swept(), now)
  call('ZREMRANGEBYSCORE', keys.gpus_alive(), '-inf', now)
  for _, ref in ipairs(call('ZRANGEBYSCORE', keys.leases(), '-inf', now)) do
    if format_of((split(ref))) <= tonumber(format) then reap(ref) end
  end
  local too_new, messages = {}, {}
  for _, name in ipairs(call('SMEMBERS', keys.targets())) do
    local run, target = split(name)
    if call('EXISTS', keys.waiting(run, target), keys.sent(run, target)) == 0 then
      call('SREM', keys.targets(), name)
    elseif format_of(run) > tonumber(format) then
      too_new[run] = format_of(run)
    else
      resend_lost(run, target, messages)
      fill_window(run, target)
    end
  end
  return too_new
end

function operations.lease(ref, token, is_gpu)
  local run, target, batch = split(ref)
  if not holds(ref, token) then
    if target == 'any' and is_gpu == '0' and is_for_gpus(run) then return false end
    if call('HDEL', keys.sent(run, target), batch) == 0 then return false end
    call('HSET', keys.holders(), ref, token)
    if target == 'any' and is_gpu == '1' then call('HSET', keys.run(run), 'on_gpus', 1) end
    call('ZADD', keys.leases(), now + LEASE_S, ref)
    fill_window(run, target)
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
  return true
end

function operations.begin(ref, token, case)
  if not holds(ref, token) then return false end
  local run, _, batch = split(ref)
  call('HSET', keys.progress(run, batch), 'running', case)
  call('HSETNX', keys.run(run), 'started_at', now)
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
    for case = numbers[part] - 1, 0, -1 do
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

function operations.release(ref, token, finished, hand_on)
  if not holds(ref, token) then return false end
  local run, _, batch = split(ref)
  local again = call('HEXISTS', keys.progress(run, batch), 'again') == 1
  end_lease(ref)
  if finished == '0' or again then enqueue(ref) end
  if hand_on == '1' then fill_window(split(ref)) end
  return true
end

-- For a worker that is known to be dead: its leases need not run out.
function operations.abandon(worker)
  local holders = call('HGETALL', keys.holders())
  for i = 1, #holders, 2 do
    if string.sub(holders[i + 1], 1, #worker + 1) == worker .. '/' then reap(holders[i]) end
  end
end

-- The other runs that have a task in one of these queues, with their users.
function operations.rivals(own_run, ...)
  local served, rivals = {}, {}
  for _, queue in ipairs({...}) do served[queue] = true end
  for _, name in ipairs(call('SMEMBERS', keys.targets())) do
    local run, target = split(name)
    if run ~= own_run and call('EXISTS', keys.sent(run, target)) == 1 then
      local queue = queue_of(run, target)
      if served[queue] and call('LLEN', queue) > 0 then rivals[run] = call('HGET', keys.run(run), 'user') end
    end
  end
  return rivals
end

function operations.announce(worker, record, is_gpu)
  call('ZREM', keys.alive(), worker)
  if call('HSET', keys.workers(), worker, record) == 1 then
    for _, other in ipairs(call('HKEYS', keys.workers())) do
      if other ~= worker and not call('ZSCORE', keys.alive(), other) then call('HDEL', keys.workers(), other) end
    end
  end
  call('ZADD', keys.alive(), now + ALIVE_S, worker)
  if is_gpu == '1' then call('ZADD', keys.gpus_alive(), now + GPU_ALIVE_S, worker) end
end

function operations.leave(worker)
  call('HDEL', keys.workers(), worker)
  call('ZREM', keys.alive(), worker)
  call('ZREM', keys.gpus_alive(), worker)
end

function operations.workers()
  local records = {}
  for _, worker in ipairs(call('ZRANGEBYSCORE', keys.alive(), now, '+inf')) do
    records[worker] = call('HGET', keys.workers(), worker) or nil
  end
  return records
end

-- Makes a run visible. Until now its keys were set to expire, in case its submitter died.
function operations.commit(run, format, record, user, batches, parts, ...)
  if call('ZSCORE', keys.runs(), run) then return true end
  local staged = call('SMEMBERS', keys.parts(run))
  if call('HLEN', keys.batches(run)) ~= tonumber(batches) or #staged ~= tonumber(parts) then return false end
  for _, key in ipairs(staged) do
    if call('EXISTS', key) == 0 then return false end
  end
  call('HSET', keys.run(run), 'format', format, 'record', record, 'user', user, 'state', 'active', 'batches', batches)
  for _, key in ipairs({keys.batches(run), keys.parts(run), unpack(staged)}) do call('PERSIST', key) end
  for _, target in ipairs({...}) do call('SADD', keys.targets(), run .. '/' .. target) end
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
  if found[3] ~= format then return 'older' end
  local count, targets = tonumber(batches), {}
  for i = 7, #ARGV, 2 do
    call('HSET', keys.batches(run), count, ARGV[i + 1])
    call('SADD', keys.parts(run), keys.waiting(run, ARGV[i]))
    enqueue(run .. '/' .. ARGV[i] .. '/' .. count)
    count, targets[ARGV[i]] = count + 1, true
  end
  call('HSET', keys.run(run), 'record', record, 'batches', count, 'cases', cases)
  for target in pairs(targets) do fill_window(run, target) end
  return 'grown'
end

local function withdraw(run)
  for _, name in ipairs(call('SMEMBERS', keys.targets())) do
    local owner, target = split(name)
    if owner == run then
      call('SREM', keys.targets(), name)
      call('UNLINK', keys.waiting(run, target), keys.sent(run, target))
    end
  end
  for _, ref in ipairs(call('HKEYS', keys.holders())) do
    if split(ref) == run then end_lease(ref) end
  end
end

function operations.cancel(run)
  withdraw(run)
  if call('EXISTS', keys.run(run)) == 1 then call('HSET', keys.run(run), 'state', 'cancelled') end
end

function operations.remove(run)
  call('ZREM', keys.runs(), run)
  withdraw(run)
  for batch = 0, tonumber(call('HGET', keys.run(run), 'batches') or 0) - 1 do
    call('UNLINK', keys.results(run, batch), keys.progress(run, batch))
  end
  call('UNLINK', keys.run(run), keys.batches(run), keys.environments(run), keys.parts(run),
    unpack(call('SMEMBERS', keys.parts(run))))
end

-- Queues a batch again, in a new generation for each case given as "case generation status".
function operations.retry(ref, ...)
  local run, target, batch = split(ref)
  if call('EXISTS', keys.run(run)) == 0 then return false end
  call('HSET', keys.run(run), 'state', 'active')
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

local value = operations[ARGV[1]](unpack(ARGV, 2, ARGV[1] == 'grow' and 6 or #ARGV)) -- Lua's stack is small
return cjson.encode({value = value or false, sends = sends})
