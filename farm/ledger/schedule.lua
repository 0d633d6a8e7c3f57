-- Which batch goes into Celery's queues next. No function here does more work when more runs wait.
--
-- A lane is "priority/route", and holds the runs that have batches to send. Its users take turns, and so do each one's
-- runs. A lane feeds the queue of its own name, but that of the route `any` feeds the GPUs' queue or else the CPUs'.
-- A queue holds only a few tasks, so that the turns are decided late.

local RESEND_S, POSTPONED_S = 3, 1
local WORKERS_FOR_EACH_TASK = 16
local AT_ONCE = 64 -- the most lanes, users or runs that one operation goes through
local terms_by_run = {}

local function terms_of(run)
  if not terms_by_run[run] then
    local found = call('HMGET', keys.run(run), 'user', 'priority', 'on_gpus', 'state')
    terms_by_run[run] = {user = found[1], priority = found[2] or NORMAL, on_gpus = found[3], state = found[4]}
  end
  return terms_by_run[run]
end

local function set_term(run, name, value)
  call('HSET', keys.run(run), name, value)
  terms_of(run)[name] = value
end

-- A run that a GPU has begun waits for another, since a CPU's times would not be comparable.
local function lane_of(run, target)
  local terms = terms_of(run)
  return terms.priority .. '/' .. (target == 'any' and terms.on_gpus and 'gpu' or target)
end

local function queue_of(lane)
  local priority, route = split(lane)
  return route == 'any' and priority .. (has_gpus() and '/gpu' or '/cpu') or lane
end

local function lanes_of(queue)
  local any = split(queue) .. '/any'
  return queue_of(any) == queue and {queue, any} or {queue}
end

local function targets_of(run)
  local targets, prefix = {}, keys.waiting(run, '')
  for _, key in ipairs(call('SMEMBERS', keys.parts(run))) do
    if string.sub(key, 1, #prefix) == prefix then targets[#targets + 1] = string.sub(key, #prefix + 1) end
  end
  return targets
end

local function join_lane(run, target)
  if call('ZSCORE', keys.postponed(), run .. '/' .. target) then return end
  local lane, user, turn = lane_of(run, target), terms_of(run).user, call('INCR', keys.turn())
  call('ZADD', keys.lane_runs(lane, user), 'NX', turn, run .. '/' .. target)
  call('ZADD', keys.lane_users(lane), 'NX', turn, user)
  call('SADD', keys.lanes(), lane)
end

local function leave_lane(lane, user, name)
  call('ZREM', keys.lane_runs(lane, user), name)
  if call('EXISTS', keys.lane_runs(lane, user)) == 0 then call('ZREM', keys.lane_users(lane), user) end
end

-- Sends the run and its user to the back of this lane. The run may belong in another by now, or in none.
local function end_turn(lane, user, run, target)
  leave_lane(lane, user, run .. '/' .. target)
  call('ZADD', keys.lane_users(lane), 'XX', call('INCR', keys.turn()), user)
  if terms_of(run).state == 'active' and call('EXISTS', keys.waiting(run, target)) == 1 then join_lane(run, target) end
end

local function postpone(run, target)
  leave_lane(lane_of(run, target), terms_of(run).user, run .. '/' .. target)
  call('ZADD', keys.postponed(), 'NX', now + POSTPONED_S, run .. '/' .. target)
end

local function enqueue(ref)
  local run, target, batch = split(ref)
  call('ZADD', keys.waiting(run, target), batch, batch)
  join_lane(run, target)
end

local function send(ref, queue)
  local run, target, batch = split(ref)
  call('HSET', keys.sent(run, target), batch, queue)
  call('ZADD', keys.queued(queue), now + RESEND_S + #sends / 1e6, ref)
  call('SADD', keys.lanes(), queue)
  sends[#sends + 1] = {ref, queue}
end

-- Returns whether it was sent.
local function unsend(ref)
  local run, target, batch = split(ref)
  local queue = call('HGET', keys.sent(run, target), batch)
  if not queue then return false end
  call('HDEL', keys.sent(run, target), batch)
  call('ZREM', keys.queued(queue), ref)
  return true
end

local function next_user(lanes)
  local lane, user, turn
  for _, other in ipairs(lanes) do
    local first = call('ZRANGE', keys.lane_users(other), 0, 0, 'WITHSCORES')
    if first[1] and (not turn or tonumber(first[2]) < turn) then lane, user, turn = other, first[1], tonumber(first[2]) end
  end
  return lane, user
end

local function fill(queue)
  local room = 1 + math.floor(count_workers() / WORKERS_FOR_EACH_TASK) - call('ZCARD', keys.queued(queue))
  local lanes = room > 0 and lanes_of(queue) or {}
  for _ = 1, AT_ONCE do
    local lane, user = next_user(lanes)
    if not lane then return end
    local name = call('ZRANGE', keys.lane_runs(lane, user), 0, 0)[1]
    local run, target = split(name)
    local is_due = terms_of(run).state == 'active' and lane_of(run, target) == lane
    local batch = is_due and call('ZPOPMIN', keys.waiting(run, target))[1]
    end_turn(lane, user, run, target)
    if batch then
      send(name .. '/' .. batch, queue)
      room = room - 1
      if room == 0 then return end
    end
  end
end

local function fill_for(run, target) fill(queue_of(lane_of(run, target))) end

-- Returns whether this worker may have the batch that its task names.
local function take(ref, is_gpu)
  local run, target = split(ref)
  local terms, lane = terms_of(run), lane_of(run, target)
  if target == 'any' and not is_gpu and (terms.on_gpus or has_gpus()) then return false end
  if not unsend(ref) or terms.state ~= 'active' then return false end
  if target == 'any' and is_gpu and not terms.on_gpus then set_term(run, 'on_gpus', 1) end
  end_turn(lane, terms.user, run, target) -- behind the runs that came while its task waited
  fill(queue_of(lane))
  return true
end

local function unschedule(run)
  for _, target in ipairs(terms_of(run).user and targets_of(run) or {}) do
    local name = run .. '/' .. target
    leave_lane(lane_of(run, target), terms_of(run).user, name)
    for _, batch in ipairs(call('HKEYS', keys.sent(run, target))) do unsend(name .. '/' .. batch) end
    call('UNLINK', keys.waiting(run, target))
    call('SREM', keys.older_targets(), name)
  end
end

-- Tasks leave a queue in order. So if it is shorter by N than what was sent and not leased, the oldest N have vanished.
local function resend_lost(queue)
  local sent = call('ZRANGE', keys.queued(queue), 0, -1, 'WITHSCORES')
  if #sent == 0 then return end
  local priority, route = split(queue)
  local missing = #sent / 2 - call('LLEN', keys.queue(route) .. SUFFIXES[priority])
  for i = 1, #sent, 2 do
    local run, target, batch = split(sent[i])
    local is_lost, due_in = (i + 1) / 2 <= missing and tonumber(sent[i + 1]) < now, queue_of(lane_of(run, target))
    if call('HGET', keys.sent(run, target), batch) ~= queue then -- an older farm has changed the run
      call('ZREM', keys.queued(queue), sent[i])
    elseif is_lost or due_in ~= queue then
      unsend(sent[i])
      send(sent[i], due_in)
    end
  end
end

local function tend_lanes()
  for _, name in ipairs(call('ZRANGEBYSCORE', keys.postponed(), '-inf', now, 'LIMIT', 0, AT_ONCE)) do
    local run, target = split(name)
    call('ZREM', keys.postponed(), name)
    if terms_of(run).state == 'active' then join_lane(run, target) end
  end
  for _, lane in ipairs(call('SRANDMEMBER', keys.lanes(), AT_ONCE)) do
    resend_lost(lane)
    fill(queue_of(lane))
    if call('EXISTS', keys.lane_users(lane), keys.queued(lane)) == 0 then call('SREM', keys.lanes(), lane) end
  end
end

-- Formats 2 and 3 had no lanes: every waiting run had its own tasks in the queue. Their other keys are the same.
local function adopt_older_runs()
  for _, name in ipairs(call('SPOP', keys.older_targets(), 4 * AT_ONCE)) do
    local run, target = split(name)
    if terms_of(run).state == 'active' then
      for _, batch in ipairs(call('HKEYS', keys.sent(run, target))) do
        local older_queue = string.match(call('HGET', keys.sent(run, target), batch), ' (.+)')
        if older_queue then
          call('UNLINK', older_queue)
          unsend(name .. '/' .. batch)
          call('ZADD', keys.waiting(run, target), batch, batch)
        end
      end
      join_lane(run, target)
    end
  end
end

-- What else waits for a worker of these routes: whether anything of a higher priority does, and the users of the same.
function operations.rivals(own_run, ...)
  local own, served, users = terms_of(own_run), {}, {}
  for _, route in ipairs({...}) do served[route] = true end
  for _, lane in ipairs(call('SRANDMEMBER', keys.lanes(), 16 * AT_ONCE)) do
    local priority, route = split(queue_of(lane))
    if served[route] and priority < own.priority and call('EXISTS', keys.queued(lane)) == 1 then
      return {priority = own.priority, is_outranked = true, users = {}}
    elseif served[route] and priority == own.priority then
      for _, ref in ipairs(call('ZRANGE', keys.queued(lane), 0, -1)) do
        local run = split(ref)
        if run ~= own_run and terms_of(run).user then users[terms_of(run).user] = true end
      end
      for _, user in ipairs(call('ZRANGE', keys.lane_users(lane), 0, AT_ONCE - 1)) do
        local names = user == own.user and call('ZRANGE', keys.lane_runs(lane, user), 0, 1)
        if not names or #names > 1 or split(names[1]) ~= own_run then users[user] = true end
      end
    end
  end
  return {priority = own.priority, is_outranked = false, users = users}
end

-- The runs that are leased, and some of those that are next in each lane.
function operations.upcoming(most)
  local found = {}
  for _, ref in ipairs(call('HKEYS', keys.holders())) do found[split(ref)] = true end
  for _, name in ipairs(call('ZRANGE', keys.postponed(), 0, most - 1)) do found[split(name)] = true end
  for _, name in ipairs(call('SRANDMEMBER', keys.older_targets(), most)) do found[split(name)] = true end
  for _, lane in ipairs(call('SRANDMEMBER', keys.lanes(), AT_ONCE)) do
    for _, ref in ipairs(call('ZRANGE', keys.queued(lane), 0, most - 1)) do found[split(ref)] = true end
    local users = call('ZRANGE', keys.lane_users(lane), 0, most - 1)
    for _, user in ipairs(users) do
      local names = call('ZRANGE', keys.lane_runs(lane, user), 0, math.ceil(most / #users) - 1)
      for _, name in ipairs(names) do found[split(name)] = true end
    end
  end
  return found
end
