-- One step of the DedupStore contract, on the hash at KEYS[1]. Times are microseconds.
--
--   fingerprint, generation, key   from the claim that made or redid the record
--   outcome                        the latest, which outlives a redo
--   done                           present once this generation has its outcome
--   holder, acquired, lease_end    present while held
--   doubt                          when the earliest try began that may have had the effect
--   expires                        present if the record is to expire
--   call                           the last call that acquired or completed it
--
-- A call that is sent again after a broken connection gets the same answer as the first time.
local step, call, offset, holder, lease, keep_for = unpack(ARGV, 1, 6)
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2] + offset

local record = {}
local fields = redis.call('HGETALL', KEYS[1])
for index = 1, #fields, 2 do record[fields[index]] = fields[index + 1] end
-- The key's own expiry does not know of the offset.
if record.expires and tonumber(record.expires) <= now then record = {} end

local function from_now(micros)
  return string.format('%.0f', now + micros)
end

local function let_go()
  record.holder, record.acquired, record.lease_end = nil, nil, nil
  record.expires = keep_for ~= '' and not record.doubt and from_now(keep_for) or nil
end

local function save()
  local kept, gone = {}, {}
  for name, value in pairs(record) do
    kept[#kept + 1] = name
    kept[#kept + 1] = value
  end
  for index = 1, #fields, 2 do
    if not record[fields[index]] then gone[#gone + 1] = fields[index] end
  end
  -- A full server refuses only a script's first write, so this one must come first.
  redis.call('HSET', KEYS[1], unpack(kept))
  if #gone > 0 then redis.call('HDEL', KEYS[1], unpack(gone)) end
  if record.expires then
    redis.call('PEXPIRE', KEYS[1], string.format('%.0f', keep_for / 1000 + 1000))
  else
    redis.call('PERSIST', KEYS[1])
  end
end

local function standing(name, key, in_doubt_for, outcome)
  return { name, key or false, in_doubt_for or false, outcome or false }
end

if step == 'acquire' then
  -- Generations are decimals of one width, because a Lua number cannot hold them all.
  local fingerprint, generation, key = unpack(ARGV, 7, 9)
  if record.call ~= call or record.holder ~= holder then
    local afresh = not record.key or generation > record.generation
    if record.key and record.fingerprint ~= fingerprint then return standing('conflict') end
    if record.done and not afresh then return standing('done', nil, nil, record.outcome) end
    if record.holder and tonumber(record.lease_end) > now then return standing('running') end

    if afresh then
      local outcome = record.outcome
      record = { fingerprint = fingerprint, generation = generation, key = key, outcome = outcome }
    end
    record.doubt = record.doubt or record.acquired
    record.holder, record.acquired, record.lease_end = holder, from_now(0), from_now(lease)
    record.expires, record.call = nil, call
    save()
  end
  return standing('acquired', record.key, record.doubt and now - record.doubt, record.outcome)
end

if step == 'complete' then
  local key, outcome = unpack(ARGV, 7, 8)
  if record.done or record.key ~= key then return record.call == call end
  record.done, record.outcome, record.doubt, record.call = '1', outcome, nil, call
  let_go()
elseif record.holder ~= holder then
  return false
elseif step == 'renew' then
  record.lease_end = from_now(lease)
elseif step == 'forget' and not record.doubt then
  return redis.call('DEL', KEYS[1])
else
  if step == 'doubt' then record.doubt = record.doubt or record.acquired end
  let_go()
end
save()
return true
