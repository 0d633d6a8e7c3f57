-- The live workers.

local ALIVE_S = 10
local GPU_ALIVE_S = 60 -- long enough for a frozen worker to be replaced before CPUs take its cases

local function count_workers() return call('ZCOUNT', keys.alive(), now, '+inf') end
local function has_gpus() return call('EXISTS', keys.gpus_alive()) == 1 end

local function drop_silent_workers(is_after_outage)
  call('ZREMRANGEBYSCORE', keys.alive(), '-inf', now)
  for _, worker in ipairs(is_after_outage and call('ZRANGE', keys.gpus_alive(), 0, -1) or {}) do
    call('ZADD', keys.gpus_alive(), now + GPU_ALIVE_S, worker)
  end
  call('ZREMRANGEBYSCORE', keys.gpus_alive(), '-inf', now)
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
