-- Answers a batch of takes, one for each key. `limit/log.rs` explains the arithmetic.
--
-- ARGV holds the clock's offset, then each take, or '' if it is the same as the one before. A take
-- is doubles: cost, dry run, margin, pause, and each tier's limit and length. Times are in µs.
--
-- A key is a hash. Lua pays for every byte of a string, so field 1 holds only what most takes need,
-- and the marks of the second tier and beyond have a field each.
local call, pack, read, sub, unpack = redis.call, struct.pack, struct.unpack, string.sub, unpack
local MARKS_PER_WINDOW, MARK_BYTES, NEVER = 64, 16, 2 ^ 53

-- Field 1 is these doubles, then the first tier's marks. A tier's places count from 3 * tier.
local TOTAL, NEWEST, PAUSED_UNTIL, KEPT_UNTIL = 1, 2, 3, 4
local EXPIRED, OLDEST, NEXT_MARK = 2, 3, 4

local keys, args, time = KEYS, ARGV, call('TIME')
local now = time[1] * 1e6 + time[2] + args[1]
-- The take in hand, the formats for its number of tiers, and its key's state.
local cost, dry_run, margin, pause, limits, lengths
local doubles, doubles_and_marks
local key, log, first_marks, first_from

local function read_take(text)
  local position
  cost, dry_run, margin, pause, position = read('<dddd', text)
  limits, lengths = {}, {}
  while position < #text do
    local tier = #limits + 1
    limits[tier], lengths[tier], position = read('<dd', text, position)
  end
  doubles = '<' .. string.rep('d', 3 * #limits + NEXT_MARK)
  doubles_and_marks = doubles .. 'c0'
end

-- A text that ends in the tier's marks, each a time and a total, and where they begin. Those of
-- later tiers may begin with expired ones.
local function marks_of(tier)
  if log[3 * tier + OLDEST] == NEVER then return '', 1 end
  if tier == 1 then return first_marks, first_from end
  return call('HGET', key, tier), 1
end

-- Moves the tier past its expired marks, and returns the rest as `marks_of` does.
local function expire(tier)
  local places, cutoff, marks, from = 3 * tier, now - lengths[tier], marks_of(tier)
  for position = from, #marks, MARK_BYTES do
    local at, total = read('<dd', marks, position)
    if at > cutoff then
      log[places + OLDEST] = at
      return marks, position
    end
    if total > log[places + EXPIRED] then log[places + EXPIRED] = total end
  end
  log[places + OLDEST] = NEVER
  return '', 1
end

local function mark(tier)
  local places = 3 * tier
  log[places + NEXT_MARK] = now + lengths[tier] / MARKS_PER_WINDOW
  if log[TOTAL] == log[places + EXPIRED] then return end
  local live_marks = tier == 1 and marks_of or expire
  local marks = sub(live_marks(tier)) .. pack('<dd', log[NEWEST], log[TOTAL])
  if log[places + OLDEST] == NEVER then log[places + OLDEST] = log[NEWEST] end
  if tier == 1 then first_marks, first_from = marks, 1 else call('HSET', key, tier, marks) end
end

local function wait_for_room(tier)
  local refills = math.ceil(cost / limits[tier]) - 1
  local wait = refills * (lengths[tier] + margin)
  local must_expire = log[TOTAL] + cost - (refills + 1) * limits[tier]
  if must_expire <= log[3 * tier + EXPIRED] then return wait end
  local marks, from = marks_of(tier)
  for position = from, #marks, MARK_BYTES do
    local at, total = read('<dd', marks, position)
    if total >= must_expire then return wait + at + lengths[tier] - now end
  end
  return wait + log[NEWEST] + lengths[tier] - now
end

local replies = {}
for index = 1, #keys do
  if args[index + 1] ~= '' then read_take(args[index + 1]) end
  key = keys[index]
  first_marks = call('HGET', key, '1') or string.rep('\0', 8 * (#doubles - 1))
  log = { read(doubles, first_marks) }
  first_from = log[#log]
  if pause > 0 and now + pause > log[PAUSED_UNTIL] then log[PAUSED_UNTIL] = now + pause end

  local total, newest, told, wait, room = log[TOTAL], log[NEWEST], 1, 0, NEVER
  for tier = 1, #limits do
    local places, cutoff = 3 * tier, now - lengths[tier]
    if newest <= cutoff then
      log[places + EXPIRED], log[places + OLDEST] = total, NEVER
    elseif log[places + OLDEST] <= cutoff then
      local marks, from = expire(tier)
      if tier == 1 then first_marks, first_from = marks, from end
    end
    local left = limits[tier] - (total - log[places + EXPIRED])
    if left < 0 then left = 0 end
    if cost > left then
      local own_wait = wait_for_room(tier)
      if own_wait >= wait then told, wait, room = tier, own_wait, left end
    elseif wait == 0 and left <= room then
      told, room = tier, left
    end
  end
  if log[PAUSED_UNTIL] > now then wait, room = math.max(wait, log[PAUSED_UNTIL] - now), 0 end

  local fits = wait == 0
  local takes = fits and dry_run == 0 and cost > 0
  if takes then
    for tier = 1, #limits do
      if now >= log[3 * tier + NEXT_MARK] then mark(tier) end
    end
    if now + margin > newest then log[NEWEST] = now + margin end
    log[TOTAL], room = total + cost, room - cost
  end
  if takes or pause > 0 then
    local longest, needed_until = lengths[#lengths], log[NEWEST] + lengths[#lengths]
    if log[PAUSED_UNTIL] > needed_until then needed_until = log[PAUSED_UNTIL] end
    -- Keeping a key a little longer than needed spares most takes a command.
    local prolongs = needed_until > log[KEPT_UNTIL]
    if prolongs then log[KEPT_UNTIL] = needed_until + longest / MARKS_PER_WINDOW end
    local marks, from = marks_of(1)
    log[#log] = from == 1 and marks or sub(marks, from)
    call('HSET', key, '1', pack(doubles_and_marks, unpack(log)))
    if prolongs then call('PEXPIRE', key, math.ceil((log[KEPT_UNTIL] - now) / 1000) + 1000) end
  end

  if fits then
    local oldest = log[3 * told + OLDEST]
    wait = (oldest == NEVER and log[NEWEST] or oldest) + lengths[told] - now
  end
  replies[index] = pack('<BBI4d', fits and 1 or 0, told - 1, room, wait)
end
return table.concat(replies)
